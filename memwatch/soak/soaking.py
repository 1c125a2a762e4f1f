"""One target's soak from start to finish, on one worker or several."""

import contextlib
import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from memwatch.model import Environment, Failure, Plan, Result
from memwatch.model.events import RECORDING_FORMAT, Began, Ended, Limit, Noted, Tolerance
from memwatch.monitor import acceptance
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.follow_up import FollowUp
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import Workshop
from memwatch.monitor.settings import Settings
from memwatch.processes.launcher import Stopped
from memwatch.processes.worker import WorkerFailed
from memwatch.recording.conclusion import conclude
from memwatch.recording.file import Recording
from memwatch.soak.cluster import loopback_configs
from memwatch.soak.resources import Membership
from memwatch.soak.worker_soak import WorkerSoak
from memwatch.targets.scenario import ExpectedLeak
from memwatch.targets.targets import Target

_COLLECTIVE_TOLERANCE = 4 << 10
_WHY_TOLERATED = (
    "the tolerance is for TensorFlow itself, whose collective ops keep about 1 KiB a step in "
    "version 2.22; see --tolerance"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Terms:
    """What holds for every target of a soak."""

    tolerance: Tolerance | None
    limit: Limit
    explain: bool
    cluster: Membership | None


def worker_names(target: Target, plan: Plan, cluster: Membership | None) -> dict[int, str]:
    """Of the workers on this machine, by their index."""
    if plan.strategy != "multi-worker":
        return {0: target.name}
    indexes = [cluster.worker] if cluster else range(plan.replicas)
    return {index: f"{target.name} on worker {index}" for index in indexes}


class Soaking:
    def __init__(
        self,
        target: Target,
        plan: Plan,
        terms: Terms,
        workshop: Workshop,
        observer: Observer,
        recordings: dict[str, Path],
    ) -> None:
        self._target, self._plan, self._terms, self._observer = target, plan, terms, observer
        self._recordings = recordings
        self._names = worker_names(target, plan, terms.cluster)
        self._abandoned = threading.Event()
        workload = dataclasses.replace(
            workshop.workload,
            batch_size=plan.batch_size or workshop.workload.batch_size,
            strategy=plan.strategy,
            replicas=plan.replicas,
        )
        limits = dataclasses.replace(
            workshop.limits,
            memory=workshop.limits.memory / len(self._names),
            abandoned=self._abandoned,
        )
        self._workshop = dataclasses.replace(workshop, workload=workload, limits=limits)
        self._all_done = threading.Barrier(len(self._names))
        self._mark: ExpectedLeak | None = None
        self.results: list[Result] = []
        self.environment: Environment | None = None

    def run(self) -> None:
        soaks = [self._soak_for(index, name) for index, name in self._names.items()]
        is_local_cluster = self._plan.strategy == "multi-worker" and not self._terms.cluster
        configs = loopback_configs(len(soaks)) if is_local_cluster else [None]
        try:
            with ThreadPoolExecutor(len(soaks)) as pool:
                list(pool.map(self._drive, soaks, configs))
        finally:
            self._conclude(soaks)
        for index, result in enumerate(self.results):
            needs_remedy = result.verdict == "leak" and not result.failure
            if needs_remedy and self._terms.explain and self._plan.strategy != "multi-worker":
                follow_up = FollowUp(self._target, Settings(), self._workshop, self._observer)
                self.results[index] = follow_up.with_remedies(result)
            self._observer.finished(self.results[index])

    def _soak_for(self, index: int, name: str) -> WorkerSoak:
        terms = self._terms
        workload = self._workshop.workload
        # A step without a strategy of its own shares nothing with its peers.
        communicates = self._plan.strategy in ("mirrored", "multi-worker") and (
            self._plan.batch_size or workload.has_own_strategy
        )
        began = Began(
            RECORDING_FORMAT,
            name,
            describe_environment(),
            terms.tolerance or Tolerance(_COLLECTIVE_TOLERANCE if communicates else 0),
            terms.limit,
            terms.explain,
        )
        recording = Recording(began, self._recordings.get(name))
        if communicates and terms.tolerance is None:
            recording.add(Noted(_WHY_TOLERATED))
        return WorkerSoak(self._plan, index, recording, self._observer)

    def _drive(self, soak: WorkerSoak, config: str | None) -> None:
        self._observer.started(soak.name)
        workload = dataclasses.replace(self._workshop.workload, cluster=config)
        workshop = dataclasses.replace(self._workshop, workload=workload)
        started, is_measured = time.monotonic(), False
        failure: Failure | None = None
        try:
            with workshop.subject(self._target, clear_session=False) as subject:
                self.environment, self._mark = subject.environment, subject.listing.expected_leak
                soak.measure(subject)
                is_measured = True
                soak.explain(subject)
                # TensorFlow ends a worker whose peer has left.
                with contextlib.suppress(threading.BrokenBarrierError):
                    self._all_done.wait()
        except WorkerFailed as failed:
            if not is_measured:
                failure = failed.failure
            elif len(self._names) == 1:
                soak.recording.add(Noted(f"after the soak, {failed.failure.cause}"))
        except Stopped:
            soak.recording.add(Noted("the soak was interrupted"))
            raise
        finally:
            if len(self._names) > 1:  # the others would wait for this one for ever
                self._abandoned.set()
                self._all_done.abort()
            soak.recording.add(Ended(time.monotonic() - started, None, failure))

    def _conclude(self, soaks: list[WorkerSoak]) -> None:
        results = [conclude(soak.recording.journal) for soak in soaks]
        rates = {
            soak.index: result.bytes_per_iteration
            for soak, result in zip(soaks, results, strict=True)
            if result.verdict == "leak"
        }
        for result in results:
            if result.verdict == "leak" and len(results) > 1:
                result = replace(result, notes=[_who_leaks(rates, len(results)), *result.notes])
            self.results.append(acceptance.with_expectation(result, self._mark, Settings()))


def _who_leaks(rates: dict[int, float], workers: int) -> str:
    if len(rates) < workers:
        return f"the leak is on only worker {' and '.join(map(str, rates))} of {workers}"
    fastest = max(rates, key=rates.__getitem__)
    is_uneven = rates[fastest] > 2 * min(rates.values())
    return f"every worker leaks{f', and worker {fastest} the most' if is_uneven else ' alike'}"
