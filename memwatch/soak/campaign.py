"""Planning and running the soaks of several targets."""

import contextlib
import dataclasses
from pathlib import Path

from msgspec.structs import replace

from memwatch.agent.environment import describe_environment
from memwatch.agent.steps import soak as in_worker
from memwatch.errors import MemwatchError
from memwatch.files import check_writable, file_stems
from memwatch.judge.conclusion import conclude
from memwatch.model import Plan, Run
from memwatch.model.events import Soaked, Started
from memwatch.model.journal import Journal
from memwatch.model.options import Options
from memwatch.model.targets import Attribute, Target, Workload
from memwatch.probes.gpus import free_gpu_memory
from memwatch.probes.limits import available_cores, available_memory
from memwatch.processes.worker import Limits, WorkerFailed
from memwatch.session.observer import Observer
from memwatch.session.runner import Runner
from memwatch.soak.cluster import loopback_configs
from memwatch.soak.planner import SoakOptions, make_plan, with_jobs
from memwatch.soak.resources import Membership, Resources
from memwatch.soak.soaking import TargetSoak, worker_names
from memwatch.sources.workers import WorkerFactory

_MEMORY_SHARE = 0.95
_POLL_SECONDS = 0.5  # each check takes a few milliseconds from the worker's cores


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannedMachine:
    """Resources to plan for, in place of this machine's."""

    cores: int | None = None
    memory: float | None = None
    gpus: int | None = None
    gpu_memory: float | None = None

    def __post_init__(self) -> None:
        if 0 in (self.memory, self.gpu_memory):
            raise MemwatchError("nothing fits in a memory of 0; give a size such as 16GiB")

    def resources(self, gpus_here: int) -> Resources:
        gpus = gpus_here if self.gpus is None else self.gpus
        return Resources(
            self.cores or available_cores(),
            self.memory or available_memory(),
            gpus,
            self.gpu_memory or (free_gpu_memory() if gpus_here else None),
        )


class SoakRunner:
    def __init__(
        self, runner: Runner, workload: Workload, observer: Observer, timeout: float | None
    ) -> None:
        self._timeout = timeout
        self._workloads: dict[Target, Workload] = {}
        self._runner, self._workload, self._observer = runner, workload, observer
        self._memory = _MEMORY_SHARE * available_memory()

    def plan(
        self, targets: list[Target], machine: PlannedMachine, choices: SoakOptions
    ) -> dict[Target, Plan]:
        plans = []
        for target in targets:
            size, bare_process, gpus, has_own_strategy = self._survey(target, choices)
            self._workloads[target] = replace(self._workload, has_own_strategy=has_own_strategy)
            resources = machine.resources(gpus)
            plan = make_plan(target.name, size, bare_process, resources, choices)
            if size is None and plan.strategy == "mirrored" and isinstance(target, Attribute):
                raise MemwatchError(
                    f"{target.name} is a step, which cannot be mirrored from outside; "
                    "give a model, or make the strategy in its own file"
                )
            plans.append(plan)
        return dict(zip(targets, with_jobs(plans, resources, choices), strict=True))

    def run(
        self,
        plans: dict[Target, Plan],
        options: Options,
        cluster: Membership | None,
        *,
        has_tolerance: bool,
    ) -> Run:
        """`has_tolerance` says whether the user chose one, so that no default may replace it."""
        names = [n for t, plan in plans.items() for n in worker_names(t, plan, cluster).values()]
        recordings = _recording_paths(names, Path(options.record) if options.record else None)
        jobs = max(plan.jobs for plan in plans.values())
        limits = Limits(self._memory / jobs, self._timeout, poll_seconds=_POLL_SECONDS)
        with contextlib.ExitStack() as stack:
            soaks = []
            for target, plan in plans.items():
                soak = TargetSoak(
                    target, plan, cluster, self._workers(target, limits), self._observer
                )
                stack.enter_context(
                    soak.recording(options, recordings, has_tolerance=has_tolerance)
                )
                soaks.append(soak)
            self._observer.planned(names)
            return self._runner.run_tasks(soaks, jobs)

    def _workers(self, target: Target, limits: Limits) -> WorkerFactory:
        workload = self._workloads.get(target, self._workload)
        return dataclasses.replace(self._runner.workers_for(target, limits), workload=workload)

    def _survey(self, target: Target, choices: SoakOptions) -> in_worker.Survey:
        workload = self._workload
        if choices.cluster or choices.strategy == "multi-worker":
            # It gets a cluster of one, in case the file reads TF_CONFIG or joins the cluster.
            workload = replace(workload, cluster=loopback_configs(1)[0])
        try:
            with self._workers(target, Limits(self._memory, self._timeout)).worker() as worker:
                return worker.call(in_worker.survey, target, workload)
        except WorkerFailed as failed:
            cause = failed.failure.cause.partition("; see --")[0]
            if failed.failure.kind != "target":
                cause = f"{target.name} could not be set up: {cause}; `memwatch run` shows more"
            raise MemwatchError(cause) from None


def not_run(plans: dict[Target, Plan]) -> Run:
    """The result of a dry run."""
    results, options, environment = [], Options(), describe_environment()
    for target, plan in plans.items():
        journal = Journal(Started.of("steps", target.name, options, environment))
        journal.add(Soaked(plan, None))
        results.append(conclude(journal, options))
    return Run(environment=environment, results=results)


def _recording_paths(names: list[str], record: Path | None) -> dict[str, Path]:
    """With several workers or targets, the name of each is added to the file's name."""
    if record is None:
        return {}
    paths = [record.with_name(f"{record.stem}.{stem}{record.suffix}") for stem in file_stems(names)]
    for path in paths if len(names) > 1 else [record]:
        check_writable(path)
    return dict(zip(names, paths if len(names) > 1 else [record], strict=True))
