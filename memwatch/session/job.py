"""Judging a job while it runs: when to ask for an explanation, and when to warn."""

import contextlib
import math
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.judge.early import EarlyVerdicts, judge_early
from memwatch.model import Result, Run
from memwatch.model.events import (
    Announced,
    Capped,
    Ended,
    Event,
    Explained,
    ExplainRequest,
    LoopEnded,
    Noted,
    PeakOffered,
    ProcessEnded,
    Sampled,
)
from memwatch.model.journal import ChildRecord, LoopKey, LoopRecord
from memwatch.model.options import Options
from memwatch.reports.text import one_line
from memwatch.reports.wording import plain_text
from memwatch.session.recording import Recording
from memwatch.session.stride import ROUNDS, choose_stride
from memwatch.sources.peak import PeakSource

_MOST_ATTEMPTS = 3
_MOST_AT_ONCE = 2
"""Each child that is being explained is slower for a moment, and has a copy of itself."""
_MOST_OF_ONE_ROLE = 8
"""Once this many children of a role have a line, tracing more of them would only repeat it."""
_REVIEW_SHARE = 0.2
"""Judging the children's samples as they come takes at most this share of a core in all."""
_LONG_WAIT_SECONDS = 60.0
"""A warning waits for its explanation, unless that would take longer than this."""


@dataclass
class _LoopState:
    attempts: int = 0
    next_attempt: int = 0
    """The iteration before which no further explanation is asked for."""
    awaited_until: float = -math.inf
    """The time in the job until which a warning waits for the explanation."""
    is_being_explained: bool = False
    asked_at: float = -math.inf


@dataclass
class _Warning:
    warned_seconds: float | None = None
    """The time that was left until the limit when the user was last warned."""
    warned_with_cause: bool = False


class JobSession:
    def __init__(self, recording: Recording, options: Options) -> None:
        self._recording, self._options, self.journal = recording, options, recording.journal
        self._states: dict[LoopKey, _LoopState] = defaultdict(_LoopState)
        self._warnings: dict[object, _Warning] = defaultdict(_Warning)
        self._next_reviews: dict[int, float] = {}
        self._announcers: dict[str, int] = {}
        self._lock = threading.RLock()
        self._peak = PeakSource(self.handle)

    def handle(self, event: Event) -> ExplainRequest | None:
        if isinstance(event, PeakOffered):
            self._peak.follow(event)
            return None
        if isinstance(event, Ended) and event.exit_code is not None:
            self._peak.finish()
        with self._lock:
            self._recording.add(event)
            child = self.journal.children.get(event.process)
            match event:
                case Announced() if child:
                    # One child speaks for all that have its role.
                    first = self._announcers.setdefault(child.started.role, event.process)
                    if first == event.process:
                        say(one_line(f"{_name(child)}: {event.text}"))
                case Announced() | Noted(urgent=True):
                    say(one_line(event.text))
                case ProcessEnded():
                    self._next_reviews.pop(event.process, None)
                    for key in [key for key in self._states if key[0] == event.process]:
                        del self._states[key]
                case LoopEnded() if not self.journal.loop_of(event):
                    self._states.pop((event.process, event.loop), None)
                case Sampled() if child and (loop := self.journal.loop_of(event)):
                    return self._review_if_affordable(loop, event)
                case Sampled() | Explained() | Capped() if loop := self.journal.loop_of(event):
                    return self._review(loop, event)
            return None

    def run(self) -> Run:
        """The verdict so far."""
        with self._lock:
            result = conclude(self.journal, self._options)
            return Run(environment=self.journal.environment, results=[result])

    def _review_if_affordable(self, loop: LoopRecord, event: Sampled) -> ExplainRequest | None:
        """Many workers that all leak would send samples faster than they can be judged."""
        if time.monotonic() < self._next_reviews.get(event.process, 0):
            return None
        started = time.thread_time()
        request = self._review(loop, event)
        wait = (time.thread_time() - started) * max(1, len(self._next_reviews)) / _REVIEW_SHARE
        self._next_reviews[event.process] = time.monotonic() + wait
        return request

    def _review(
        self, loop: LoopRecord, event: Sampled | Explained | Capped
    ) -> ExplainRequest | None:
        verdicts = judge_early(self.journal.part_of(event), loop, self._options.tolerance)
        key = event.process, event.loop
        if verdicts is None and key not in self._states:
            return None
        state, request = self._states[key], None
        if isinstance(event, Explained) and event.final:
            state.is_being_explained, state.awaited_until = False, -math.inf
            state.attempts += 1
        elif isinstance(event, Capped) and not (verdicts and self.journal.started.explains):
            state.is_being_explained, state.awaited_until = False, -math.inf
        if verdicts and isinstance(event, Sampled):
            request = self._request(loop, state, verdicts.suspected)
        if verdicts and verdicts.certain and not _can_wait(loop, state, verdicts):
            self._warn(key, verdicts.certain)
        return request

    def _warn(self, key: LoopKey, result: Result) -> None:
        """Children with the same role share their warnings."""
        child = self.journal.children.get(key[0])
        if child is None:
            _warn(self._warnings[key], result)
        else:
            named = replace(result, name=f"{result.name}, {_name(child)}")
            _warn(self._warnings[child.started.role], named)

    def _may_explain(self, process: int) -> bool:
        child = self.journal.children.get(process)
        if child is None:
            return True
        explained = sum(
            other.started.role == child.started.role
            and any(
                loop.diagnosis and loop.diagnosis.sites for loop in other.journal.loops.values()
            )
            for other in self.journal.children.values()
        )
        # A child whose loop has gone quiet never answers, and must not keep the others waiting.
        since = time.monotonic() - _LONG_WAIT_SECONDS
        under_way = sum(s.is_being_explained and s.asked_at > since for s in self._states.values())
        return under_way < _MOST_AT_ONCE and explained < _MOST_OF_ONE_ROLE

    def _request(self, loop: LoopRecord, state: _LoopState, leak: Result) -> ExplainRequest | None:
        has_agent = bool(leak.samples[-1].heap)
        is_known = loop.diagnosis is not None and bool(loop.diagnosis.sites)
        if leak.verdict != "leak" or is_known or state.is_being_explained or not has_agent:
            return None
        traces = self.journal.started.explains
        if state.attempts >= _MOST_ATTEMPTS or leak.iterations < state.next_attempt:
            return None
        if not traces and loop.capped and not loop.capped.caps:
            return None  # it has been checked, and has no cap
        if not self._may_explain(loop.started.process):
            return None
        stride = choose_stride(leak, state.attempts, loop.latest.room if loop.latest else None)
        state.is_being_explained, state.asked_at = True, time.monotonic()
        state.next_attempt = leak.iterations + (leak.linear_over or 0) + ROUNDS * stride
        if ROUNDS * stride * leak.pace < _LONG_WAIT_SECONDS:
            state.awaited_until = loop.period[1] + _LONG_WAIT_SECONDS
        return ExplainRequest(loop.started.loop, leak, stride, traces)


def _can_wait(loop: LoopRecord, state: _LoopState, verdicts: EarlyVerdicts) -> bool:
    """A warning waits for the cause, or for the end of loading, unless the limit is near."""
    forecast = verdicts.certain and verdicts.certain.forecast
    if forecast and forecast.seconds < 2 * loop.seconds:
        return False
    return verdicts.may_be_loading or loop.period[1] < state.awaited_until


def _name(child: ChildRecord) -> str:
    return f"{child.started.role} {child.started.pid}"


def _warn(state: _Warning, result: Result) -> None:
    """Warns once, again when the cause is known, and each time that the time left has halved."""
    seconds = result.forecast.seconds if result.forecast else math.inf
    has_cause = bool(result.diagnosis and result.diagnosis.leaks)
    is_nearer = state.warned_seconds is None or (
        seconds < state.warned_seconds / 2 and state.warned_seconds > _LONG_WAIT_SECONDS
    )
    if is_nearer or has_cause > state.warned_with_cause:
        state.warned_seconds, state.warned_with_cause = seconds, has_cause
        text = plain_text(result, brief=True)
        if result.unit == "second":
            text += "\n  If the job is still loading its data, the final verdict will say so."
        say(text)


def say(text: str) -> None:
    """Prints on a line of its own, because a progress bar may be in the middle of one."""
    with contextlib.suppress(OSError, ValueError):
        print(f"\nmemwatch: {text}", file=sys.stderr, flush=True)
