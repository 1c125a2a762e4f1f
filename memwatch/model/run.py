"""Results, and the run that holds them."""

import itertools
from typing import Literal

from msgspec import Struct

from memwatch.display import notebook_html
from memwatch.model.baseline import BaselineEntry, Comparison
from memwatch.model.bisect import Bisect
from memwatch.model.diagnosis import Diagnosis
from memwatch.model.fix import Fix
from memwatch.model.job import Call, Job, Performance, Phase, Plan
from memwatch.model.log_findings import Forecast, LogFindings
from memwatch.model.measurement import Cap, FittedPoint, Growth, Sample, SignalName, Verdict
from memwatch.model.processes import ProcessResult
from memwatch.model.resident import Peak, RssKind, RssPart

FORMAT = 1

EXIT_LEAK, EXIT_USAGE, EXIT_ERROR, EXIT_INCONCLUSIVE = 1, 2, 3, 4
_EXIT_PRECEDENCE = (EXIT_USAGE, EXIT_LEAK, EXIT_ERROR, EXIT_INCONCLUSIVE)


class Failure(Struct, frozen=True):
    """Why a scenario did not run to its end."""

    kind: Literal["target", "exception", "exit", "crash", "timeout", "memory"]
    cause: str
    traceback: str = ""
    output: str = ""


class Expected(Struct, frozen=True):
    bytes_per_iteration: float
    reason: str


class Result(Struct, frozen=True, kw_only=True):
    """One scenario's verdict and the evidence for it."""

    name: str
    verdict: Verdict
    accepted: Literal["expected", "catalogued", "baselined"] | None = None
    summary: str = ""
    signal: SignalName = "heap"
    bytes_per_iteration: float = 0.0
    interval: tuple[float, float] = (0.0, 0.0)
    lower_bound: bool = False
    """Whether the rate is of small Python objects alone, while the heap may hide much more."""
    bytes_per_hour: float | None = None
    detection_limit: float | None = None
    tolerance: float = 0.0
    unit: str = "iteration"
    """What `iterations` and every rate count, such as a job's epochs or a log's allocations."""
    iterations: int = 0
    judged_from: int = 0
    """Iterations before this one are warm-up: the rate leaves them out."""
    onset: int = 0
    """The iteration at which a leak took on its rate. It is 0 if it had that from the start."""
    linear_over: int | None = None
    slowing: bool = False
    """Whether a leak grew more slowly towards the end, so that it may still stop."""
    bounded_bytes: float | None = None
    peak_bytes: float | None = None
    """The most private memory that the process had at any moment, TensorFlow's own included."""
    peak: Peak | None = None
    rss_parts: list[RssPart] = []
    """Largest first. It is empty unless RSS grew by much more than live memory did."""
    growth: list[Growth] = []
    caps: list[Cap] = []
    seconds: float = 0.0
    expected: Expected | None = None
    violations: list[str] = []
    """Limits that were passed. Each fails the run, whatever the verdict."""
    baseline: BaselineEntry | None = None
    regressions: list[str] = []
    notes: list[str] = []
    failure: Failure | None = None
    diagnosis: Diagnosis | None = None
    log: LogFindings | None = None
    forecast: Forecast | None = None
    job: Job | None = None
    phases: list[Phase] = []
    processes: list[ProcessResult] = []
    calls: list[Call] = []
    plan: Plan | None = None
    performance: Performance | None = None
    samples: list[Sample] = []
    fit: list[FittedPoint] = []
    """The model of `signal` that the verdict rests on."""

    @property
    def per_unit(self) -> str:
        return f"per {self.unit}"

    @property
    def is_measured(self) -> bool:
        """Whether its samples have live bytes and RSS side by side. Those of a log do not."""
        return not self.samples or bool(self.samples[-1].heap)

    @property
    def pace(self) -> float:
        """The seconds per iteration in the second half of the samples."""
        since = self.samples[(len(self.samples) - 1) // 2].iteration
        return max(1e-7, self.seconds_per_iteration(since))

    def seconds_per_iteration(self, since: int) -> float:
        """From that iteration on. Tracing slows a job down, so it is left out where it can be."""
        gaps = [gap for gap in itertools.pairwise(self.samples) if gap[0].iteration >= since]
        untraced = [(a, b) for a, b in gaps if a.tracing == b.tracing and not a.is_traced]
        gaps = untraced or gaps
        iterations = sum(after.iteration - before.iteration for before, after in gaps)
        return sum(after.seconds - before.seconds for before, after in gaps) / max(1, iterations)

    @property
    def rss_growth(self) -> int:
        return self.samples[-1].rss - self.samples[0].rss if self.samples else 0

    def rss_part(self, kind: RssKind) -> int:
        return next((part.bytes for part in self.rss_parts if part.kind == kind), 0)

    @property
    def exit_code(self) -> int:
        """What the command would exit with if this were its only result."""
        if self.failure and self.failure.kind == "target":
            return EXIT_USAGE
        if self.violations or self.regressions or (self.verdict == "leak" and not self.accepted):
            return EXIT_LEAK
        if self.failure or self.verdict == "error":
            return EXIT_ERROR
        return EXIT_INCONCLUSIVE if self.verdict == "inconclusive" else 0

    def __repr__(self) -> str:
        return f"<Result {self.name}: {self.verdict}, {self.summary}>"

    def _repr_html_(self) -> str:
        return notebook_html([self])


class Environment(Struct, frozen=True, kw_only=True):
    python: str
    tensorflow: str | None = None
    keras: str | None = None
    tf_keras: str | None = None
    torch: str | None = None
    jax: str | None = None
    allocator: str | None = None
    platform: str | None = None
    memwatch: str | None = None

    @property
    def has_framework(self) -> bool:
        return any((self.tensorflow, self.keras, self.tf_keras, self.torch, self.jax))


class Run(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    environment: Environment
    interrupted: bool = False
    shard: tuple[int, int] | None = None
    comparison: Comparison | None = None
    bisect: Bisect | None = None
    fix: Fix | None = None
    results: list[Result]

    @property
    def exit_code(self) -> int:
        if self.bisect:
            return 0 if self.bisect.found and not self.interrupted else EXIT_INCONCLUSIVE
        if self.fix and self.fix.patch:
            return 0
        codes = {result.exit_code for result in self.results}
        if self.interrupted:
            codes.add(EXIT_INCONCLUSIVE)
        return next((code for code in _EXIT_PRECEDENCE if code in codes), 0)

    def _repr_html_(self) -> str:
        return notebook_html(self.results)
