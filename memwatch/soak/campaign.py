"""Planning and running the soaks of several targets."""

import dataclasses
import functools
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.files import check_writable, file_stems
from memwatch.model import Plan, Result, Run
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import Workshop
from memwatch.monitor.runner import Interrupted, Runner
from memwatch.probes.limits import available_cores, available_memory
from memwatch.processes.worker import Limits, WorkerFailed
from memwatch.soak import in_worker
from memwatch.soak.cluster import loopback_configs
from memwatch.soak.planner import Wishes, make_plan, with_jobs
from memwatch.soak.resources import Resources, free_gpu_memory
from memwatch.soak.soaking import Soaking, Terms, worker_names
from memwatch.targets.targets import Attribute, Target
from memwatch.targets.workload import Workload

_MEMORY_SHARE = 0.95
_POLL_SECONDS = 0.5  # looking at a worker takes a few milliseconds from its cores


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """Resources to plan for, in place of this machine's."""

    cores: int | None = None
    memory: float | None = None
    gpus: int | None = None
    gpu_memory: float | None = None

    def __post_init__(self) -> None:
        if 0 in (self.memory, self.gpu_memory):
            raise MemwatchError("a memory of 0 fits nothing; give a size such as 16GiB")

    def over(self, gpus_here: int) -> Resources:
        gpus = gpus_here if self.gpus is None else self.gpus
        return Resources(
            self.cores or available_cores(),
            self.memory or available_memory(),
            gpus,
            self.gpu_memory or (free_gpu_memory() if gpus_here else None),
        )


class Campaign:
    def __init__(
        self, runner: Runner, workload: Workload, observer: Observer, timeout: float | None
    ) -> None:
        self._timeout = timeout
        self._workloads: dict[Target, Workload] = {}
        self._runner, self._workload, self._observer = runner, workload, observer
        self._memory = _MEMORY_SHARE * available_memory()

    def plan(self, targets: list[Target], spec: Spec, wishes: Wishes) -> dict[Target, Plan]:
        plans = []
        for target in targets:
            size, bare_process, gpus, has_own_strategy = self._survey(target, wishes)
            self._workloads[target] = dataclasses.replace(
                self._workload, has_own_strategy=has_own_strategy
            )
            resources = spec.over(gpus)
            plan = make_plan(target.name, size, bare_process, resources, wishes)
            if size is None and plan.strategy == "mirrored" and isinstance(target, Attribute):
                raise MemwatchError(
                    f"{target.name} is a step, which cannot be mirrored from outside; "
                    "give a model, or make the strategy in its own file"
                )
            plans.append(plan)
        return dict(zip(targets, with_jobs(plans, resources, wishes), strict=True))

    def run(self, plans: dict[Target, Plan], terms: Terms, record: Path | None) -> Run:
        names = [
            name
            for target, plan in plans.items()
            for name in worker_names(target, plan, terms.cluster).values()
        ]
        recordings = _recording_paths(names, record)
        jobs = max(plan.jobs for plan in plans.values())
        limits = Limits(self._memory / jobs, self._timeout, poll_seconds=_POLL_SECONDS)
        soakings = [
            Soaking(target, plan, terms, self._workshop(target, limits), self._observer, recordings)
            for target, plan in plans.items()
        ]
        self._observer.planned(names)
        signals = self._runner.drive([soaking.run for soaking in soakings], jobs)
        environments = (soaking.environment for soaking in soakings if soaking.environment)
        run = Run(
            environment=next(environments, None) or describe_environment(),
            interrupted=bool(signals),
            results=[result for soaking in soakings for result in soaking.results],
        )
        if signals:
            raise Interrupted(run, signals[0])
        return run

    def _workshop(self, target: Target, limits: Limits) -> Workshop:
        printed = functools.partial(self._observer.printed, target.name)
        workload = self._workloads.get(target, self._workload)
        return Workshop(self._runner.launcher, limits, printed, workload)

    def _survey(self, target: Target, wishes: Wishes) -> in_worker.Survey:
        workload = self._workload
        if wishes.cluster or wishes.strategy == "multi-worker":
            # A cluster of its own, for a file that reads TF_CONFIG or joins the cluster.
            workload = dataclasses.replace(workload, cluster=loopback_configs(1)[0])
        try:
            with self._workshop(target, Limits(self._memory, self._timeout)).bench() as worker:
                return worker.call(in_worker.survey, target, workload)
        except WorkerFailed as failed:
            cause = failed.failure.cause.partition("; see --")[0]
            if failed.failure.kind != "target":
                cause = f"{target.name} could not be set up: {cause}; `memwatch run` shows more"
            raise MemwatchError(cause) from None


def not_run(plans: dict[Target, Plan]) -> Run:
    results = [
        Result(name=target.name, verdict="inconclusive", summary="planned, not run", plan=plan)
        for target, plan in plans.items()
    ]
    return Run(environment=describe_environment(), results=results)


def _recording_paths(names: list[str], record: Path | None) -> dict[str, Path]:
    """Each of several workers or targets has its name put into the file's."""
    if record is None:
        return {}
    paths = [record.with_name(f"{record.stem}.{stem}{record.suffix}") for stem in file_stems(names)]
    for path in paths if len(names) > 1 else [record]:
        check_writable(path)
    return dict(zip(names, paths if len(names) > 1 else [record], strict=True))
