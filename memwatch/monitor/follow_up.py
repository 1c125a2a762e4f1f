"""After the verdict: the explanation and the remedies, each in a fresh worker."""

import contextlib
import dataclasses
import time
from typing import Literal

from msgspec.structs import replace

from memwatch.judge.signals import find_trends
from memwatch.model import SIGNALS, Diagnosis, Remedy, Result, SignalName
from memwatch.monitor.bench import Bench
from memwatch.monitor.loop import Loop
from memwatch.monitor.observer import Observer
from memwatch.monitor.remedies import EMPTY_HOLDER, REMEDIES
from memwatch.monitor.remote import RemoteSubject, Workshop
from memwatch.monitor.settings import Settings
from memwatch.monitor.stopping import StoppingRule
from memwatch.processes.worker import WorkerFailed
from memwatch.targets.targets import Target

_EXPLAIN_SECONDS = 120.0
_REMEDY_EPOCHS = 16
_SHORTEST_REMEDY, _LONGEST_REMEDY = 0.5, 4.0
_MOST_HOLDERS = 2


class FollowUp:
    def __init__(
        self, target: Target, settings: Settings, workshop: Workshop, observer: Observer
    ) -> None:
        self._target, self._settings, self._observer = target, settings, observer
        limits = dataclasses.replace(workshop.limits, seconds=settings.timeout or _EXPLAIN_SECONDS)
        self._workshop = dataclasses.replace(workshop, limits=limits)

    def explained(self, result: Result) -> Result:
        """Whatever becomes of the explanation, the verdict stands."""
        self._observer.busy_with(result.name, "explaining")
        started, diagnosis, stage = time.monotonic(), Diagnosis(), "the explanation"
        try:
            with self._subject() as subject:
                diagnosis = subject.worker.call(Bench.look_at_python, result)
                stage = "the native part of the explanation"
                diagnosis = subject.worker.call(Bench.look_at_native)
        except WorkerFailed as failed:
            missing = f"{stage} did not finish: {failed.failure.cause}"
            diagnosis = replace(diagnosis, missing=[*diagnosis.missing, missing])
        return replace(result, diagnosis=replace(diagnosis, seconds=time.monotonic() - started))

    def with_remedies(self, result: Result) -> Result:
        self._observer.busy_with(result.name, "trying remedies")
        started, diagnosis = time.monotonic(), result.diagnosis or Diagnosis()
        remedies = [self._try(result, name, holder) for name, holder in _fitting(result)]
        seconds = diagnosis.seconds + time.monotonic() - started
        return replace(result, diagnosis=replace(diagnosis, remedies=remedies, seconds=seconds))

    def _subject(
        self, variables: dict[str, str] | None = None
    ) -> contextlib.AbstractContextManager[RemoteSubject]:
        return self._workshop.subject(
            self._target, clear_session=self._settings.clear_session, variables=variables
        )

    def _try(self, result: Result, name: str, holder: str | None) -> Remedy:
        treatment = REMEDIES[name]
        action = treatment.action.format(holder=holder)
        rule = StoppingRule(self._settings.seconds, 0, self._workshop.limits.memory)
        try:
            with self._subject(treatment.variables) as subject:
                subject.worker.call(Bench.apply_remedy, name, holder)
                loop = Loop(subject, rule, _REMEDY_EPOCHS, _epoch_length(result))
                loop.run()
        except WorkerFailed as failed:
            action = f"{action} ({failed.failure.cause})"
            return Remedy(name=name, action=action, bytes_per_iteration=None, outcome="failed")
        samples = loop.samples
        if result.verdict == "fragmentation":
            before = result.rss_growth / result.iterations
            left = (samples[-1].rss - samples[0].rss) / result.iterations
            stopped = left < before / 10
        else:
            signal: SignalName = result.signal if SIGNALS[result.signal].is_memory else "heap"
            trend = find_trends(samples, subject.instrument)[signal]
            filling = sum(cap.items_per_iteration * cap.bytes_per_item for cap in result.caps)
            before, left = result.bytes_per_iteration, trend.rate.value - filling
            stopped = left < before / 50 or (
                trend.shape == "flat" and left < trend.limit < before / 2
            )
        outcome: Literal["stopped", "reduced", "no effect"] = (
            "stopped" if stopped else "reduced" if left < 0.8 * before else "no effect"
        )
        return Remedy(name=name, action=action, bytes_per_iteration=max(0.0, left), outcome=outcome)


def _fitting(result: Result) -> list[tuple[str, str | None]]:
    leaks = result.diagnosis.leaks if result.diagnosis else []
    holders = [leak.holder for leak in leaks if leak.holder and leak.holder.items_per_iteration]
    return [
        *((EMPTY_HOLDER, holder.expression) for holder in holders[:_MOST_HOLDERS]),
        *((name, None) for name, treatment in REMEDIES.items() if treatment.fits(result)),
    ]


def _epoch_length(result: Result) -> int:
    """Long enough that the untreated leak would stand well clear of the noise, time allowing."""
    if result.verdict == "fragmentation":
        return max(1, result.iterations // _REMEDY_EPOCHS)
    first, last = result.samples[1], result.samples[-1]
    cost = max(1e-7, (last.seconds - first.seconds) / (last.iteration - first.iteration))
    share = 10 * (result.detection_limit or 0) / max(result.bytes_per_iteration, 1e-9)
    wanted = min(max(share * result.iterations, _SHORTEST_REMEDY / cost), _LONGEST_REMEDY / cost)
    return max(1, round(min(wanted, result.iterations) / _REMEDY_EPOCHS))
