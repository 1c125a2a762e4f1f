"""A pure function from the model's size and the resources to a plan for a soak."""

from dataclasses import dataclass

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.frameworks.tensorflow_support.sizing import ModelSize
from memwatch.model import Plan, Strategy
from memwatch.soak.prediction import Peak, predict_peak
from memwatch.soak.resources import Membership, Resources
from memwatch.units import counted, format_size

DEFAULT_SECONDS = 600.0
_ASKED = "as asked"
_BATCH_SIZES = (128, 64, 32, 16, 8, 4, 2, 1)
_HEADROOM = 0.7  # for the prediction's error, and for a leak to grow into
_ACTIVATIONS_PER_CORE = 256 << 20
_TRAFFIC = 4 << 40
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 500, 100_000
_CORES_PER_JOB = 4


@dataclass(frozen=True, kw_only=True)
class SoakOptions:
    """The flags that override a plan. None leaves the choice to the planner."""

    seconds: float | None = None
    iterations: int | None = None
    batch_size: int | None = None
    strategy: Strategy | None = None
    replicas: int | None = None
    jobs: int | None = None
    cluster: Membership | None = None

    def __post_init__(self) -> None:
        if self.seconds == 0:
            raise MemwatchError("--duration is 0; give a time such as 90s or 10m")
        if self.replicas not in (None, 1) and self.strategy == "default":
            raise MemwatchError("--replicas needs --strategy mirrored or multi-worker")


def make_plan(
    name: str, size: ModelSize | None, bare_process: int, resources: Resources, choices: SoakOptions
) -> Plan:
    """Plans for one target alone. `size` is None if the target is a step."""
    strategy, replicas, why = _strategy(size, resources, choices)
    reasons = {"strategy": why}
    plan = Plan(
        batch_size=None,
        iterations=choices.iterations,
        seconds=choices.seconds or DEFAULT_SECONDS,
        strategy=strategy,
        replicas=replicas,
        jobs=1,
        predicted_peak_bytes=None,
        reasons=reasons,
    )
    if choices.seconds or choices.iterations:
        reasons["length"] = _ASKED
    if size is None:
        if choices.batch_size:
            raise MemwatchError(f"{name} is a step, with data of its own; drop --batch-size")
        return plan
    fit = _Fit(size, bare_process, resources, plan, _processes(plan, choices))
    batch_size, reasons["batch size"] = fit.batch_size(name, choices.batch_size)
    reasons["predicted peak"] = fit.parts(batch_size)
    if "length" not in reasons:
        traffic = size.weights + size.optimizer_state + batch_size * size.activations
        count = min(_MOST_ITERATIONS, max(_FEWEST_ITERATIONS, _TRAFFIC / max(1, traffic)))
        plan = replace(plan, iterations=int(round(count, -2)))
        reasons["length"] = f"whichever comes first; a step moves about {format_size(traffic)}"
    return replace(plan, batch_size=batch_size, predicted_peak_bytes=fit.on_host(batch_size))


def with_jobs(plans: list[Plan], resources: Resources, choices: SoakOptions) -> list[Plan]:
    """How many of these targets run at once."""
    largest = max((plan.predicted_peak_bytes or 0) * _processes(plan, choices) for plan in plans)
    by_memory = int(_HEADROOM * resources.memory // largest) if largest else len(plans)
    bounds = [
        (len(plans), f"there {'is one target' if len(plans) == 1 else 'are no more targets'}"),
        (1 if choices.cluster else len(plans), "a cluster runs one model at a time"),
        (1 if resources.gpus else len(plans), "jobs that share a GPU would slow each other"),
        (
            resources.cores // _CORES_PER_JOB,
            f"of {counted(resources.cores, 'core')}, each job should have {_CORES_PER_JOB}",
        ),
        (by_memory, f"no more fit in {format_size(resources.memory)}"),
    ]
    jobs, why = min(((max(1, most), why) for most, why in bounds), key=lambda bound: bound[0])
    if choices.jobs:
        jobs, why = min(choices.jobs, 1 if choices.cluster else len(plans)), _ASKED
        if jobs > 1 and jobs * largest > resources.memory:
            raise MemwatchError(
                f"{jobs} jobs of up to {format_size(largest)} cannot fit in "
                f"{format_size(resources.memory)}; give fewer --jobs"
            )
    return [replace(plan, jobs=jobs, reasons=plan.reasons | {"jobs": why}) for plan in plans]


def _processes(plan: Plan, choices: SoakOptions) -> int:
    """On this machine."""
    return plan.replicas if plan.strategy == "multi-worker" and not choices.cluster else 1


def _strategy(
    size: ModelSize | None, resources: Resources, choices: SoakOptions
) -> tuple[Strategy, int, str]:
    cluster, asked, gpus = choices.cluster, choices.strategy, resources.gpus
    if cluster and asked in (None, "multi-worker"):
        return "multi-worker", cluster.workers, f"TF_CONFIG makes this worker {cluster.worker}"
    if asked == "multi-worker":
        return asked, choices.replicas or 2, f"{_ASKED}, with each worker on this machine"
    if asked == "mirrored" or (asked is None and (choices.replicas or 1) > 1):
        replicas = choices.replicas or (gpus if gpus > 1 else 2)
        return (
            "mirrored",
            replicas,
            f"{_ASKED}, on {'GPUs' if gpus >= replicas else 'logical CPUs'}",
        )
    if asked or choices.replicas:
        return "default", 1, _ASKED
    if size is None:
        return "default", 1, "a step places its own work"
    if gpus > 1:
        return "mirrored", gpus, "one for each GPU"
    return (
        "default",
        1,
        "there is one GPU" if gpus else "there is no GPU, and one CPU has all cores",
    )


@dataclass(frozen=True)
class _Fit:
    size: ModelSize
    bare_process: int
    resources: Resources
    plan: Plan
    processes: int

    def batch_size(self, name: str, asked: int | None) -> tuple[int, str]:
        fixed = self.size.fixed_batch
        if fixed and asked not in (None, fixed):
            raise MemwatchError(f"{name} takes only batches of {fixed}; drop --batch-size")
        least = fixed or asked or 1
        if self._share(least) > 1:
            raise MemwatchError(self._refusal(name, least, can_shrink=not fixed and least > 1))
        if fixed or asked:
            return least, "the model fixes it" if fixed else _ASKED
        why = "larger batches would show nothing more"
        for batch_size in _BATCH_SIZES:
            if self._share(batch_size) > _HEADROOM:
                room = self._gpu_memory or self.resources.memory
                why = f"more would take over {_HEADROOM:.0%} of {format_size(room)}"
            elif not self._on_gpus and self._is_slow(batch_size):
                cores = counted(self.resources.cores, "core")
                why = f"on {cores}, more would leave few steps, and a leak is measured per step"
            else:
                break
        return batch_size, why

    def on_host(self, batch_size: int) -> float:
        peak = self._peak(batch_size)
        return peak.process + self.size.weights if self._on_gpus else peak.total

    def parts(self, batch_size: int) -> str:
        size, peak = self.size, self._peak(batch_size)
        state = "weights, gradients and optimizer state" if size.trains else "weights"
        return (
            f"{format_size(peak.process)} for TensorFlow and its graphs, "
            f"{'and on each GPU ' if self._on_gpus else ''}"
            f"{format_size(peak.state)} for {state} ({counted(size.parameters, 'parameter')}), "
            f"{format_size(peak.activations)} for activations"
        )

    @property
    def _on_gpus(self) -> bool:
        return self.resources.gpus >= (self.plan.replicas if self._is_mirrored else 1)

    @property
    def _is_mirrored(self) -> bool:
        return self.plan.strategy == "mirrored"

    @property
    def _gpu_memory(self) -> float | None:
        return self.resources.gpu_memory if self._on_gpus else None

    def _peak(self, batch_size: int) -> Peak:
        in_one_memory = self.plan.replicas if self._is_mirrored and not self._on_gpus else 1
        return predict_peak(self.size, self.bare_process, batch_size, in_one_memory)

    def _needs(self, batch_size: int) -> list[tuple[float, float, str]]:
        needs = [(self.processes * self.on_host(batch_size), self.resources.memory, "memory")]
        if self._gpu_memory:
            peak = self._peak(batch_size)
            on_card = self.processes * (peak.state + peak.activations)
            needs.append((on_card, self._gpu_memory, "GPU memory"))
        return needs

    def _share(self, batch_size: int) -> float:
        return max(need / room for need, room, _ in self._needs(batch_size))

    def _is_slow(self, batch_size: int) -> bool:
        here = self.plan.replicas if self._is_mirrored else self.processes
        work = here * batch_size * self.size.activations
        return work > _ACTIVATIONS_PER_CORE * self.resources.cores

    def _refusal(self, name: str, batch_size: int, *, can_shrink: bool) -> str:
        need, room, kind = max(self._needs(batch_size), key=lambda entry: entry[0] / entry[1])
        each = f"{self.processes} workers, each with " if self.processes > 1 else ""
        way_out = "give a smaller --batch-size" if can_shrink else "use a larger machine"
        return (
            f"{name} cannot fit: a batch of {batch_size:,} needs about {format_size(need)} of "
            f"{kind} ({each}{self.parts(batch_size)}), and there is {format_size(room)}; {way_out}"
        )
