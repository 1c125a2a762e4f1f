"""How much a counter moves while each of the user's lines runs.

This sees what no allocation tracer does: descriptors, threads, TensorFlow's own pools, and
memory that ctypes asks for directly. But a line that makes a temporary also moves the counter.
"""

import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.user_code import Line, UserCode

_SECONDS = 1.0
_LONGEST_SECONDS = 4.0


class _LineTracer:
    def __init__(self, read: Callable[[], float], code: UserCode) -> None:
        self.deltas: dict[Line, float] = {}
        self._read, self._code = read, code
        self._line: Line | None = None
        self._last = 0.0

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._on_event if self._code.owns(frame.f_code.co_filename) else None

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        now = self._read()
        if self._line:
            self.deltas[self._line] = self.deltas.get(self._line, 0) + now - self._last
        current = frame.f_back if event == "return" else frame
        self._line = self._code.charge(_stack(current))
        self._last = now
        return self._on_event


def line_that_gains(
    rate: float, read: Callable[[], float], loop: ExplainedLoop, most: int
) -> tuple[Line, float] | None:
    """The line whose gain per iteration is nearest `rate`, within a factor of 3, and that gain."""
    tracer = _LineTracer(read, loop.code)
    advance, previous = loop.advance, sys.gettrace()
    with loop.host.tracing("your lines"):
        sys.settrace(tracer.on_call)
        try:
            advance(1, 0)  # Python builds its line tables on the first traced call
            tracer.deltas.clear()
            done = advance(most, _SECONDS)
            if done * rate < 3:  # a rare event, such as a descriptor on every fiftieth call
                done += advance(math.ceil(3 / rate), _LONGEST_SECONDS)
        finally:
            sys.settrace(previous)
    misfit = {
        line: abs(math.log(gain / done / rate)) for line, gain in tracer.deltas.items() if gain > 0
    }
    best = min(misfit, key=misfit.__getitem__, default=None)
    return (best, tracer.deltas[best] / done) if best and misfit[best] < math.log(3) else None


def _stack(frame: FrameType | None) -> Iterator[Line]:
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
