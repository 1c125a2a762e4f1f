"""The explainer, wired to a running job."""

import inspect
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from msgspec.structs import replace

from memwatch.adapter import runtime
from memwatch.adapter.objects import TensorFlowObjects
from memwatch.explain.allocations import LoopEnded
from memwatch.explain.caps import CapWatch
from memwatch.explain.explainer import Explainer
from memwatch.explain.scene import Scene
from memwatch.explain.user_code import UserCode
from memwatch.model import Diagnosis
from memwatch.model.events import Capped, Explained
from memwatch.monitor.subject import quick_counters
from memwatch.probes.allocators import return_freed_memory
from memwatch.probes.sampler import Sampler
from memwatch.watching.clock import Clock
from memwatch.watching.request import Order, Send
from memwatch.watching.window import Window

_NO_REMEDY = "no remedy was tried: that takes a fresh worker, as `memwatch run` has"
_NOT_NATIVE = "native allocations were not traced"
_PROFILED = f"{_NOT_NATIVE}: a profiler or --trace-calls has the hook for that"
_MOST_OF_IT = 0.5
_FRAMES_KEEP_LOCALS = sys.version_info < (3, 13)


class _Bounded(Exception):
    """A container with a cap accounts for the growth."""


def _is_enough(diagnosis: Diagnosis) -> bool:
    """Native tracing would only refine the share, which is not worth the job's time."""
    first = diagnosis.leaks[0] if diagnosis.leaks else None
    if not (first and first.sites and first.holder):
        return False
    return bool(first.known) or (diagnosis.explained_share or 1) >= _MOST_OF_IT


def _may_be_profiled(clock: Clock) -> bool:
    """memray takes the profile hook of every thread, and does not give it back."""
    if sys.getprofile() or threading.getprofile():
        return True
    # Seconds are counted on a thread of ours, from which the job's hook cannot be read.
    return clock.unit == "second" and "cProfile" in sys.modules


class Inquiry:
    """Make it on the job's thread, and run it on the window's."""

    def __init__(
        self, window: Window, order: Order, sampler: Sampler, send: Send, home: object
    ) -> None:
        self._window, self._send, self._home = window, send, home
        self._is_profiled = _may_be_profiled(window.clock)
        framework = TensorFlowObjects()
        self._code = UserCode(home, framework)
        self._scene = Scene(
            home, self._advance, self._code, framework, order.stride, window.meanwhile, is_warm=True
        )
        self._explainer = Explainer(self._scene, order.result, quick_counters(sampler))
        self._caps: CapWatch | None = None
        self._started = time.monotonic()

    def run(self) -> None:
        try:
            self._caps = CapWatch(self._home, self._code, self._scene.framework)
            diagnosis = self._explainer.look_at_python()
            if _is_enough(diagnosis):
                is_short = (diagnosis.explained_share or 1) < _MOST_OF_IT
                self._report(diagnosis, *[_NOT_NATIVE] * is_short, _NO_REMEDY)
            elif self._is_profiled:
                self._report(diagnosis, _PROFILED)
            else:
                self._report(diagnosis, _NOT_NATIVE, final=False)
                self._report(self._explainer.look_at_native(), _NO_REMEDY)
        except _Bounded:
            pass
        except LoopEnded:
            self._report(self._explainer.so_far(), "the loop ended before the tracing did")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self._report(Diagnosis(), f"the explanation did not finish: {cause}")
        finally:
            self._drop_copied_locals()
            del self._explainer, self._scene
            return_freed_memory()

    def _report(self, diagnosis: Diagnosis, *missing: str, final: bool = True) -> None:
        seconds = time.monotonic() - self._started
        diagnosis = replace(diagnosis, missing=[*diagnosis.missing, *missing], seconds=seconds)
        clock = self._window.clock
        self._send(Explained(clock.number, diagnosis, final, clock.count))

    def _advance(self, iterations: int, seconds: float) -> int:
        self._drop_copied_locals()
        done = self._window.advance(iterations, seconds)
        runtime.drop_scalar_cache()
        # The first round, whatever it is for, also shows which capped containers are filling.
        watch, self._caps = self._caps, None
        if watch and (caps := watch.filling(max(1, done), None)):
            clock = self._window.clock
            order = self._send(Capped(clock.number, clock.count, caps))
            if order is None:
                raise _Bounded
            self._explainer.allow_for_caps(order.result)
        return done

    def _drop_copied_locals(self) -> None:
        """Reading `f_locals` leaves a copy on the frame, which would keep tensors alive."""
        for frame in self._frames() if _FRAMES_KEEP_LOCALS else ():
            copy, code = frame.f_locals, frame.f_code
            is_function = code.co_flags & inspect.CO_OPTIMIZED
            # The frame, this name and the argument; one more means that the job called locals().
            if sys.getrefcount(copy) == 3 and is_function:
                for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                    copy.pop(name, None)

    def _frames(self) -> Iterator[FrameType]:
        for _, frame in self._code.running_frames():
            if isinstance(frame, FrameType):
                yield frame
