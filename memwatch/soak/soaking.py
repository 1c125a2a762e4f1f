"""One target's soak from start to finish, on one worker or several."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from memwatch.agent.environment import describe_environment
from memwatch.agent.steps import soak as in_worker
from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.explain.evidence import Evidence
from memwatch.judge.conclusion import conclude
from memwatch.model import Environment, Failure, Plan, Result
from memwatch.model.events import Ended, Marked, Noted, Started
from memwatch.model.options import Options, Tolerance
from memwatch.model.targets import Target
from memwatch.probes.room import find_limit
from memwatch.processes.launcher import Stopped
from memwatch.processes.worker import WorkerFailed
from memwatch.session.caps import check_for_caps
from memwatch.session.follow_up import FollowUp, explanation_events
from memwatch.session.observer import Observer
from memwatch.session.recording import Recording
from memwatch.soak.cluster import loopback_configs
from memwatch.soak.resources import Membership
from memwatch.sources.soak import SoakSource
from memwatch.sources.workers import RemoteStep, WorkerFactory

_COLLECTIVE_TOLERANCE = 4 << 10
_WHY_TOLERATED = (
    "the tolerance is for TensorFlow itself, whose collective ops keep about 1 KiB per step in "
    "version 2.22; see --tolerance"
)


def worker_names(target: Target, plan: Plan, cluster: Membership | None) -> dict[int, str]:
    """The names of the workers on this machine, by their index."""
    if plan.strategy != "multi-worker":
        return {0: target.name}
    indexes = [cluster.worker] if cluster else range(plan.replicas)
    return {index: f"{target.name} on worker {index}" for index in indexes}


class TargetSoak:
    def __init__(
        self,
        target: Target,
        plan: Plan,
        cluster: Membership | None,
        workers: WorkerFactory,
        observer: Observer,
    ) -> None:
        self._target, self._plan, self._cluster, self._observer = target, plan, cluster, observer
        self._names = worker_names(target, plan, cluster)
        self._abandoned = threading.Event()
        batch_size = plan.batch_size or workers.workload.batch_size
        workload = replace(
            workers.workload, batch_size=batch_size, strategy=plan.strategy, replicas=plan.replicas
        )
        memory = workers.limits.memory / len(self._names)
        limits = dataclasses.replace(workers.limits, memory=memory, abandoned=self._abandoned)
        self._workers = dataclasses.replace(workers, workload=workload, limits=limits)
        self._all_done = threading.Barrier(len(self._names))
        self._recordings: dict[int, Recording] = {}
        self._evidence: Evidence | None = None
        self.results: list[Result] = []
        self.environment: Environment | None = None

    @contextlib.contextmanager
    def recording(
        self, options: Options, paths: dict[str, Path], *, has_tolerance: bool
    ) -> Iterator[None]:
        """Opens a recording for each worker. Call `run` within this."""
        plan, workload = self._plan, self._workers.workload
        # A step without a strategy of its own shares nothing with the other workers.
        communicates = plan.strategy != "default" and (plan.batch_size or workload.has_own_strategy)
        is_tolerated = communicates and not has_tolerance
        if is_tolerated:
            options = replace(options, tolerance=Tolerance(_COLLECTIVE_TOLERANCE))
        self._options, limit = options, find_limit(options.limit)
        with contextlib.ExitStack() as stack:
            for index, name in self._names.items():
                started = Started.of("job", name, options, describe_environment(), limit)
                recording = self._recordings[index] = Recording(started, paths.get(name))
                stack.callback(recording.close)
                if is_tolerated:
                    recording.add(Noted(_WHY_TOLERATED))
            yield

    def run(self) -> None:
        is_cluster = self._plan.strategy == "multi-worker"
        configs = loopback_configs(len(self._names)) if is_cluster and not self._cluster else [None]
        try:
            with ThreadPoolExecutor(len(self._names)) as pool:
                list(pool.map(self._run_worker, self._names, configs))
        finally:
            self._conclude()
        result = self.results[0]
        if result.verdict == "leak" and self._explains and not (is_cluster or result.failure):
            self._observer.busy_with(result.name, "trying remedies")
            options = Options(keys=self._options.keys)
            follow_up = FollowUp(self._target, options, self._workers, self._recordings[0].add)
            follow_up.try_remedies(result, self._evidence)
            self._conclude()
        for result in self.results:
            self._observer.finished(result)

    @property
    def _explains(self) -> bool:
        return self._options.explain is not False

    def _run_worker(self, index: int, config: str | None) -> None:
        name, recording = self._names[index], self._recordings[index]
        self._observer.started(name)
        workload = replace(self._workers.workload, cluster=config)
        workers = dataclasses.replace(self._workers, workload=workload)
        on_progress = functools.partial(self._observer.progressed, name)
        started, is_measured = time.monotonic(), False
        failure: Failure | None = None
        try:
            with workers.step(self._target, clear_session=False) as step:
                step.worker.call(WorkerSession.show_keys, self._options.keys)
                if mark := step.listing.expected_leak:
                    recording.add(Marked(mark))
                SoakSource(self._plan, index, recording.add, on_progress).run(step)
                is_measured = True
                self._explain(step, index)
                # TensorFlow ends a worker whose peer has left.
                with contextlib.suppress(threading.BrokenBarrierError):
                    self._all_done.wait()
        except WorkerFailed as failed:
            if not is_measured:
                failure = failed.failure
            elif len(self._names) == 1:
                recording.add(Noted(f"after the soak: {failed.failure.cause}"))
        except Stopped:
            recording.add(Noted("the soak was interrupted"))
            raise
        finally:
            if len(self._names) > 1:  # or the others would wait for this one for ever
                self._abandoned.set()
                self._all_done.abort()
            self.environment = recording.journal.environment
            recording.add(Ended(time.monotonic() - started, None, failure, aborted=bool(failure)))

    def _explain(self, step: RemoteStep, index: int) -> None:
        """The workers of a cluster take turns, because each needs the others to step with it."""
        recording = self._recordings[index]
        check_for_caps(step, recording.journal, self._options, recording.add)
        result = conclude(recording.journal, self._options)
        for turn in range(self._plan.replicas if self._plan.strategy == "multi-worker" else 1):
            if turn == index and result.verdict == "leak" and self._explains:
                self._observer.judged(result)
                self._observer.busy_with(result.name, "explaining")
                with explanation_events(recording.add) as listen_to:
                    listen_to(step.worker)
                    step.worker.call(in_worker.explain, result)
                    self._evidence = step.worker.call(WorkerSession.evidence)
            step.worker.call(in_worker.follow)

    def _conclude(self) -> None:
        results = {i: conclude(r.journal, self._options) for i, r in self._recordings.items()}
        rates = {i: r.bytes_per_iteration for i, r in results.items() if r.verdict == "leak"}
        self.results = [
            replace(result, notes=[_who_leaks(rates, len(results)), *result.notes])
            if index in rates and len(results) > 1
            else result
            for index, result in results.items()
        ]


def _who_leaks(rates: dict[int, float], workers: int) -> str:
    if len(rates) < workers:
        return f"the leak is on only worker {' and '.join(map(str, rates))} of {workers}"
    fastest = max(rates, key=rates.__getitem__)
    is_uneven = rates[fastest] > 2 * min(rates.values())
    return f"every worker leaks{f', and worker {fastest} the most' if is_uneven else ' alike'}"
