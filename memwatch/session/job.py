"""Judging a job while it runs: when to ask for an explanation, and when to warn."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from memwatch.judge.conclusion import conclude
from memwatch.judge.daemons import for_a_daemon, is_excluded
from memwatch.judge.early import EarlyVerdicts, judge_early
from memwatch.judge.loops import judge_loop
from memwatch.judge.thresholds import SAME_RATE
from memwatch.model import GARBAGE, Diagnosis, Result, Run, Sample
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
from memwatch.model.journal import LoopKey, LoopRecord
from memwatch.model.options import Options
from memwatch.model.status import RunningProcess
from memwatch.reports.text import one_line
from memwatch.session.alerts import Alerts, Finding, name_of, say
from memwatch.session.recording import Recording
from memwatch.session.running import running_processes
from memwatch.session.stride import ROUNDS, choose_stride
from memwatch.sources.peak import PeakSource

_MOST_ATTEMPTS = 3
_MOST_AT_ONCE = 2
"""Each child that is being explained is slower for a moment, and has a copy of itself."""
_MOST_OF_ONE_ROLE = 8
"""Once this many children of a role have a line, tracing more of them would only repeat it."""
_FREE_REVIEW_SECONDS, _REVIEW_SHARE, _MOST_REVIEW_SHARE = 1.0, 0.02, 0.2
"""After its first second, judging a process takes this share of a core, and that one for all."""
_YOUNG_SECONDS, _QUIET_SHARE, _NEW_HIGH = 3600.0, 0.002, 1.001
"""After an hour, a loop below its highest point is judged once in this share of the job's age."""
_UNREVIEWED_SHARE = 0.2
"""A leak that keeps its rate is judged again after this share of its age, or of the time left."""
_LONG_WAIT_SECONDS = 60.0
"""A warning waits for its explanation, unless that would take longer than this."""
_FAINT_SHARE = 0.1
_AGAIN = 1.125
"""Garbage is weighed again, at the soonest, when the loop is this many times as long."""


@dataclass
class _LoopState:
    attempts: int = 0
    """Those that named no cause, since the last one that did."""
    next_attempt: int = 0
    """The iteration before which no further explanation is asked for."""
    awaited_until: float = -math.inf
    """The time in the job until which a warning waits for the explanation."""
    is_being_explained: bool = False
    asked_at: float = -math.inf


class JobSession:
    def __init__(self, recording: Recording, options: Options) -> None:
        self._recording, self._options, self.journal = recording, options, recording.journal
        self.alerts = Alerts(recording)
        self._states: dict[LoopKey, _LoopState] = defaultdict(_LoopState)
        self._next_reviews: dict[int, float] = {}
        self._last_reviews: dict[LoopKey, tuple[float, int]] = {}
        """When each loop was judged, and the most live memory that it has been judged with."""
        self._review_seconds = 0.0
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
                        say(one_line(f"{name_of(child)}: {event.text}"))
                case Announced() | Noted(urgent=True):
                    say(one_line(event.text))
                case Ended() if not child and (self.alerts.are_standing or self.alerts.listeners):
                    self.alerts.settle(conclude(self.journal, self._options))
                case ProcessEnded():
                    self._next_reviews.pop(event.process, None)
                    self._forget(lambda key: key[0] == event.process)
                case LoopEnded() if not self.journal.loop_of(event):
                    self._forget(lambda key: key == (event.process, event.loop))
                case Sampled() if loop := self.journal.loop_of(event):
                    return self._review_if_affordable(loop, event)
                case Explained() | Capped() if (
                    loop := self.journal.loop_of(event)
                ) and loop.latest:
                    return self._review(loop, event)
            return None

    def run(self) -> Run:
        """The verdict so far."""
        with self._lock:
            result = conclude(self.journal, self._options)
            return Run(environment=self.journal.environment, results=[result])

    def running_processes(self) -> list[RunningProcess]:
        with self._lock:
            return list(running_processes(self.journal, self.alerts.findings))

    def _forget(self, is_gone: Callable[[LoopKey], bool]) -> None:
        for by_loop in (self._states, self._last_reviews, self.alerts.findings):
            for key in list(filter(is_gone, by_loop)):
                del by_loop[key]

    def _review_if_affordable(self, loop: LoopRecord, event: Sampled) -> ExplainRequest | None:
        """Many workers that all leak would send samples faster than they can be judged."""
        now, key = event.sample.seconds, (event.process, event.loop)
        is_traced = event.sample.is_traced and key in self._states  # the judge may be in the job
        if is_traced or now < self._next_reviews.get(event.process, 0):
            return None
        reviewed, highest = self._last_reviews.get(key, (0.0, 0))
        is_quiet = event.sample.live <= _NEW_HIGH * highest and not self.alerts.is_standing(key)
        if is_quiet and now > _YOUNG_SECONDS and now - reviewed < _QUIET_SHARE * now:
            return None
        if _is_as_reported(self.alerts.findings.get(key), event.sample, now - reviewed):
            return None
        self._last_reviews[key] = now, max(highest, event.sample.live)
        started = time.thread_time()
        request = self._review(loop, event)
        cost = time.thread_time() - started
        self._review_seconds += cost
        share = min(_REVIEW_SHARE, _MOST_REVIEW_SHARE / max(1, len(self._next_reviews)))
        is_free = self._review_seconds < _FREE_REVIEW_SECONDS
        self._next_reviews[event.process] = now + (0 if is_free else cost / share)
        return request

    def _review(
        self, loop: LoopRecord, event: Sampled | Explained | Capped
    ) -> ExplainRequest | None:
        journal, tolerance = self.journal.part_of(event), self._options.tolerance
        child = self.journal.children.get(event.process)
        started = child.started if child else self.journal.first_process
        if is_excluded(self.journal, started):
            return None
        verdicts, key = judge_early(journal, loop, tolerance), (event.process, event.loop)
        if verdicts and started and started.identity.is_daemon:
            verdicts = verdicts if for_a_daemon(verdicts.suspected, started).forecast else None
        if verdicts and started and started.identity.is_shared:  # the growth may be another job's
            verdicts = verdicts._replace(doubt="other jobs' tasks run in this worker too")
        if not (verdicts and verdicts.certain) and self.alerts.is_standing(key):
            self.alerts.reconsider(key, judge_loop(journal, loop, tolerance))
        if verdicts is None and key not in self._states:
            return None
        state, request = self._states[key], None
        if isinstance(event, Explained) and event.final:
            state.is_being_explained, state.awaited_until = False, -math.inf
            state.attempts = 0 if _names_the_cause(event.diagnosis) else state.attempts + 1
        elif isinstance(event, Capped) and [cap.kind for cap in event.caps] == [GARBAGE]:
            # If it later seems to leak all the same, the garbage is weighed again before a warning.
            state.is_being_explained, state.next_attempt = False, int(_AGAIN * event.iteration)
            state.awaited_until = _AGAIN**2 * loop.period[1]
        elif isinstance(event, Capped) and not (verdicts and self.journal.started.explains):
            state.is_being_explained, state.awaited_until = False, -math.inf
        if verdicts and verdicts.is_traced and isinstance(event, Sampled):
            request = self._request(loop, state, verdicts.suspected)
        if verdicts and verdicts.certain and not _can_wait(loop, state, verdicts):
            self.alerts.warn(key, verdicts.certain, verdicts.doubt)
        return request

    def _may_explain(self, process: int) -> bool:
        child = self.journal.children.get(process)
        if child is None:
            return True
        explained = sum(
            other.started.role == child.started.role
            and any(event.diagnosis.sites for event in other.journal.explanations)
            for other in self.journal.children.values()
        )
        # A child whose loop has gone quiet never answers, and must not keep the others waiting.
        since = time.monotonic() - _LONG_WAIT_SECONDS
        under_way = sum(s.is_being_explained and s.asked_at > since for s in self._states.values())
        return under_way < _MOST_AT_ONCE and explained < _MOST_OF_ONE_ROLE

    def _request(self, loop: LoopRecord, state: _LoopState, leak: Result) -> ExplainRequest | None:
        has_agent = bool(leak.samples[-1].heap)
        # A leak whose rate has changed since it was explained has no diagnosis.
        is_known = leak.diagnosis is not None and _names_the_cause(leak.diagnosis)
        if leak.linear_over is None or is_known or state.is_being_explained or not has_agent:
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
        if ROUNDS * stride * leak.pace < _LONG_WAIT_SECONDS or loop.unit == "second":
            state.awaited_until = loop.period[1] + _LONG_WAIT_SECONDS
        return ExplainRequest(loop.started.loop, leak, stride, traces)


def _names_the_cause(diagnosis: Diagnosis) -> bool:
    """A line with no holder and little of the growth may come from a round that was too short."""
    share = diagnosis.explained_share
    is_faint = not diagnosis.retained_by and share is not None and share < _FAINT_SHARE
    return bool(diagnosis.sites) and not is_faint


def _is_as_reported(finding: Finding | None, sample: Sample, seconds: float) -> bool:
    """Whether an explained leak has only kept its rate, in these seconds since it was judged."""
    if not (finding and finding.is_leak and finding.result.diagnosis):
        return False
    leak, judged = finding.result, finding.result.samples[-1]
    expected = leak.bytes_per_iteration * (sample.iteration - judged.iteration)
    left = leak.forecast.seconds if leak.forecast else math.inf
    return (
        _names_the_cause(finding.result.diagnosis)
        and expected / SAME_RATE < sample.live - judged.live < SAME_RATE * expected
        and seconds < min(_LONG_WAIT_SECONDS, _UNREVIEWED_SHARE * min(judged.seconds, left))
    )


def _can_wait(loop: LoopRecord, state: _LoopState, verdicts: EarlyVerdicts) -> bool:
    """A warning waits for the cause, or for the end of loading, unless the limit is near."""
    forecast = verdicts.certain and verdicts.certain.forecast
    if forecast and forecast.seconds < 2 * loop.seconds:
        return False
    return verdicts.may_be_loading or loop.period[1] < state.awaited_until
