"""What a source reports while it runs. A recording holds these events, one per line."""

from typing import Literal

from msgspec import Struct

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.job import Performance, Plan
from memwatch.model.log_findings import GIVEN, Fall, LogFindings
from memwatch.model.measurement import Cap, Instrument, Sample
from memwatch.model.options import Options, Tolerance
from memwatch.model.processes import Identity, label_of
from memwatch.model.resident import Peak
from memwatch.model.run import Environment, Expected, Failure, Result

RECORDING_FORMAT = 3


class Limit(Struct, frozen=True):
    """The memory limit that a forecast refers to."""

    bytes: float
    source: str = GIVEN


class _Event(Struct, frozen=True, omit_defaults=True, tag_field="event", kw_only=True):
    process: int = 0
    """Which of the job's programs it is about. Each child and each `os.exec` starts another."""


class Started(_Event, frozen=True, tag="began"):
    """The first event. It also saves the options that a recording is judged with."""

    format: int
    name: str
    environment: Environment
    tolerance: Tolerance
    limit: Limit | None
    explains: bool = False
    """Whether a leak is expected to be explained before the source ends."""
    strict: bool = False
    allow_known: bool = False
    source: Literal["job", "steps", "log"] = "job"
    """It changes how the result is shown, and never the verdict."""
    age: float = 0.0
    """The seconds for which the job had run before memwatch attached to it."""
    exclude: tuple[str, ...] = ()
    identity: Identity = Identity()
    """The host and the rank of memwatch's own process."""
    calendar: float | None = None
    """When the job started, by its host's clock."""

    @classmethod
    def of(
        cls,
        source: Literal["job", "steps", "log"],
        name: str,
        options: Options,
        environment: Environment,
        limit: Limit | None = None,
        *,
        explains: bool = False,
    ) -> "Started":
        choices = (options.strict, options.allow_known, source)
        known = (name, environment, options.tolerance, limit, explains, *choices)
        return cls(RECORDING_FORMAT, *known, exclude=options.exclude)

    @property
    def options(self) -> Options:
        return Options(tolerance=self.tolerance, strict=self.strict, allow_known=self.allow_known)


class Versions(_Event, frozen=True, tag="versions"):
    environment: Environment


class ProcessStarted(_Event, frozen=True, tag="joined"):
    """Says which process a program runs in. One that has no such event runs in the first.

    It comes again when more is known about the process.
    """

    pid: int
    role: str
    seconds: float = 0.0
    parent: int | None = None
    """None for the job's first process."""
    inherited: int = 0
    """The bytes that a fork shared with its parent at first."""
    has_agent: bool = True
    identity: Identity = Identity()

    @property
    def label(self) -> str:
        return label_of(self.identity.name, self.identity.host, self.role, self.pid)


class Identified(_Event, frozen=True, tag="identified"):
    """An agent has learnt more about its process."""

    identity: Identity
    role: str | None = None


class ShuttingDown(_Event, frozen=True, tag="stopping"):
    """An engine is about to end its processes in the normal way."""

    engine: str


class Relayed(_Event, frozen=True, tag="relayed"):
    """Lines from or for the agent in a running cluster's worker. None says that it has ended."""

    worker: str
    lines: str | None


class ProcessEnded(_Event, frozen=True, tag="exited"):
    seconds: float
    exit_code: int | None = None
    forget: bool = False
    """Whether it only goes on as another program, which is watched in its place."""


class Reaped(_Event, frozen=True, tag="reaped"):
    """A process has waited for a child that failed. The exit code is negative for a signal."""

    pid: int
    exit_code: int


class Copied(_Event, frozen=True, tag="copied"):
    """How much of what a fork shared with its parent has been copied by now."""

    bytes: int


class Dropped(_Event, frozen=True, tag="dropped"):
    """For each role, how many children have ended and are no longer kept."""

    counts: dict[str, int]


class Marked(_Event, frozen=True, tag="marked"):
    """The scenario is marked as an expected leak."""

    expected: Expected


class LoopStarted(_Event, frozen=True, tag="found"):
    """A loop starts, or starts again. Its samples are taken at the same point of each iteration."""

    loop: int
    unit: str
    description: str
    instrument: Instrument
    planned: int | None = None
    first: int = 0
    trains: bool = False
    """Whether it counts an optimizer's steps, or the epochs of those steps."""
    within: int | None = None
    """If it runs within one call of a library: the loop that counts such calls."""


class Sampled(_Event, frozen=True, tag="sampled"):
    loop: int
    sample: Sample
    room: float | None = None
    """The bytes that are left under the limit."""
    steps: int | None = None
    """The batches so far, where the unit is an epoch."""
    warming: bool = False
    """Whether a dataset's cache may still be filling."""
    first_epoch_left: float | None = None
    """Within a first epoch: the share of it that is still to come, or 0 if that is unknown."""


class Observed(_Event, frozen=True, tag="observed"):
    """A sample that belongs to no loop, taken when a program starts or ends."""

    sample: Sample


class LoopEnded(_Event, frozen=True, tag="left"):
    loop: int
    forget: bool = False
    """Whether its samples are dropped, because the loop was too short to matter."""
    returned: Sample | None = None
    """A sample from after the library call in which it ran."""


class Capped(_Event, frozen=True, tag="capped"):
    """The containers that are filling towards a limit, as seen at this iteration."""

    loop: int
    iteration: int
    caps: list[Cap]


class Explained(_Event, frozen=True, tag="explained"):
    loop: int
    diagnosis: Diagnosis
    final: bool = True
    iteration: int = 0
    """How far the loop has come. Before format 3, it was not sampled while it was traced."""
    seconds: float | None = None
    """Its place on the process's timeline. The journal sets it when the first findings come."""


class PeakOffered(_Event, frozen=True, tag="offered"):
    """memray waits at this port of the loopback address, to stream a process's allocations."""

    port: int
    pid: int
    standard_library: str
    home: str = ""
    """A module that is the user's code even if it is installed."""


class Peaked(_Event, frozen=True, tag="peaked"):
    """The highest point of the traced allocations so far."""

    peak: Peak


class RouteGain(Struct, frozen=True):
    route: str
    """The method and the path. It is empty for all the routes that were too many to tell apart."""
    requests: int
    measured: int
    median_bytes: int
    """What a request added to the heap, among those that were measured."""


class Routed(_Event, frozen=True, tag="routed"):
    loop: int
    routes: list[RouteGain]


class Noted(_Event, frozen=True, tag="noted"):
    text: str
    urgent: bool = False
    """Whether it is printed at once, as well as with the result."""
    ends_watch: bool = False
    """Whether memwatch saw nothing of this process after it."""
    is_unseen_work: bool = False
    """Whether it is about a part of the job that ran where memwatch could not look."""


class Announced(_Event, frozen=True, tag="announced"):
    """A message that is printed at once, and is not part of the result."""

    text: str


class Soaked(_Event, frozen=True, tag="soaked"):
    plan: Plan
    performance: Performance | None


class LogRead(_Event, frozen=True, tag="read"):
    """The first loop is the whole log. Any others are parts of a curve between its falls."""

    findings: LogFindings
    falls: list[Fall] = []
    has_every_fall: bool = True
    limit: float | None = None
    """The limit that the curve's process had, if the file or the user states it."""


class Ended(_Event, frozen=True, tag="ended"):
    seconds: float
    exit_code: int | None = None
    failure: Failure | None = None
    aborted: bool = False
    """Whether the failure cut short a run whose length memwatch had chosen."""


class ExplainRequest(Struct, frozen=True):
    """Asks the agent in a job for the cause of a leak, in rounds of `stride` iterations."""

    loop: int
    result: Result
    stride: int
    traces: bool
    """Without this, the agent only checks whether the growth has a cap or is garbage."""


LoopEvent = Sampled | LoopEnded | Capped | Explained | Routed
Event = (
    Started
    | Versions
    | ProcessStarted
    | Identified
    | ShuttingDown
    | Relayed
    | ProcessEnded
    | Reaped
    | Copied
    | Dropped
    | Marked
    | LoopStarted
    | LoopEvent
    | Observed
    | PeakOffered
    | Peaked
    | Noted
    | Announced
    | Soaked
    | LogRead
    | Ended
)
