"""Judging a job as it runs: when to trace it, and when to speak."""

import contextlib
import math
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from memwatch.judge.verdict import SLOWING
from memwatch.model import SIGNALS, Result, Run
from memwatch.model.events import (
    RECORDING_FORMAT,
    Began,
    Capped,
    Event,
    Explained,
    Left,
    Limit,
    Noted,
    Sampled,
)
from memwatch.monitor.environment import describe_environment
from memwatch.recording.conclusion import conclude
from memwatch.recording.file import Recording
from memwatch.recording.journal import LoopRecord
from memwatch.recording.loop_verdict import allowance, judge_loop, may_be_a_cache
from memwatch.recording.phases import phases
from memwatch.reports.text import one_line
from memwatch.reports.wording import plain_text
from memwatch.watching.request import Order, Request
from memwatch.watching.stride import ROUNDS, choose_stride

# Tracing starts at half the tolerance, so that the cause is known by the time that it counts.
_EARLY = 0.5
_MOST_ATTEMPTS = 3
_LEAST_SECONDS = 0.5
_LONG_WAIT_SECONDS = 60.0
_LOADING_SECONDS = 600.0


@dataclass
class _Case:
    attempts: int = 0
    next_attempt: int = 0
    told_seconds: float | None = None
    """The time to the limit when the user was last warned."""
    told_cause: bool = False


class Analyst:
    def __init__(self, name: str, request: Request, limit: Limit, *, inside: bool = True) -> None:
        """Without an agent `inside` the job, nothing can be traced."""
        began = Began(
            RECORDING_FORMAT,
            name,
            describe_environment(),
            request.tolerance,
            limit,
            explains=request.explain and inside,
        )
        self.recording = Recording(began, Path(request.record) if request.record else None)
        self.journal = self.recording.journal
        self._cases: dict[int, _Case] = defaultdict(_Case)
        self._lock = threading.RLock()

    def handle(self, event: Event) -> Order | None:
        with self._lock:
            self.recording.add(event)
            match event:
                case Noted(urgent=True):
                    say(one_line(event.text))
                case Left(forget=True):
                    self._cases.pop(event.loop, None)
                case Sampled() | Capped() | Explained() if event.loop in self.journal.loops:
                    return self._review(self.journal.loops[event.loop], event)
            return None

    def conclusion(self) -> Run:
        with self._lock:
            return Run(environment=self.journal.environment, results=[conclude(self.journal)])

    def _review(self, loop: LoopRecord, event: Sampled | Capped | Explained) -> Order | None:
        if not (isinstance(event, Explained) or self._is_worth_judging(loop)):
            return None
        early = judge_loop(self.journal.began, loop, _EARLY)
        if isinstance(event, Capped):
            return Order(early, 0) if early.verdict == "leak" else None
        if not self._is_sure(early):
            return None
        case = self._cases[loop.found.loop]
        order = self._order(loop, case, early) if isinstance(event, Sampled) else None
        cause_is_near = (
            ROUNDS * order.stride * early.pace < _LONG_WAIT_SECONDS
            if order
            else isinstance(event, Explained) and not event.final
        )
        result = judge_loop(self.journal.began, loop)
        if self._is_sure(result) and (
            _is_urgent(loop, result) or not (cause_is_near or self._may_be_loading(loop, result))
        ):
            _warn(case, result)
        return order

    def _is_worth_judging(self, loop: LoopRecord) -> bool:
        """Most samples are plainly level, and the job waits while they are judged."""
        if not any(loop is phase for phase in phases(self.journal)):
            return False
        samples = loop.series.samples()[1:]
        least = _EARLY * allowance(self.journal.began, loop.series.samples())
        for signal in loop.found.instrument.signals:
            values = [getattr(sample, signal) or 0 for sample in samples]
            enough = least if SIGNALS[signal].is_memory else loop.found.instrument.count_resolution
            if values[-1] - min(values) > enough:
                return True
        return False

    def _is_sure(self, result: Result) -> bool:
        """Stricter than a verdict: this is asked after every sample, and caches fill early."""
        if result.verdict != "leak":
            return result.forecast is not None  # a cap that lies beyond the limit
        if any(note.startswith(SLOWING) for note in result.notes):
            return False
        gained = result.bytes_per_iteration * result.iterations
        least = _EARLY * allowance(self.journal.began, result.samples)
        is_large = gained >= least or not SIGNALS[result.signal].is_memory
        return is_large and result.samples[-1].seconds >= _LEAST_SECONDS

    def _order(self, loop: LoopRecord, case: _Case, leak: Result) -> Order | None:
        is_known = loop.diagnosis is not None and bool(loop.diagnosis.sites)
        if not self.journal.began.explains or leak.verdict != "leak" or is_known:
            return None
        if case.attempts >= _MOST_ATTEMPTS or leak.iterations < case.next_attempt:
            return None
        stride = choose_stride(leak, case.attempts, loop.latest.room if loop.latest else None)
        case.attempts += 1
        case.next_attempt = 2 * (leak.iterations + ROUNDS * stride)
        return Order(leak, stride)

    def _may_be_loading(self, loop: LoopRecord, result: Result) -> bool:
        """A script that has imported TensorFlow and not yet used it is reading its data."""
        is_early = loop.found.unit == "second" and loop.seconds < _LOADING_SECONDS
        return (is_early and bool(self.journal.environment.tensorflow)) or may_be_a_cache(
            loop, result
        )


def _is_urgent(loop: LoopRecord, result: Result) -> bool:
    """Whether the limit is nearer than twice the way come."""
    return result.forecast is not None and result.forecast.seconds < 2 * loop.seconds


def _warn(case: _Case, result: Result) -> None:
    """Once, again when the cause is known, and each time that the time left has halved."""
    seconds = result.forecast.seconds if result.forecast else math.inf
    has_cause = bool(result.diagnosis and result.diagnosis.leaks)
    is_nearer = case.told_seconds is None or (
        seconds < case.told_seconds / 2 and case.told_seconds > _LONG_WAIT_SECONDS
    )
    if is_nearer or has_cause > case.told_cause:
        case.told_seconds, case.told_cause = seconds, has_cause
        say(plain_text(result, brief=True))


def say(text: str) -> None:
    """On a line of its own, since a progress bar may be in the middle of one."""
    with contextlib.suppress(OSError, ValueError):
        print(f"\nmemwatch: {text}", file=sys.stderr, flush=True)
