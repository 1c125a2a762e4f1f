"""What a job reports as it runs. A recording is these events, one to a line."""

import json

import msgspec
from msgspec import Struct

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.job import Performance, Plan
from memwatch.model.log_findings import GIVEN
from memwatch.model.measurement import Cap, Instrument, Sample
from memwatch.model.run import Environment, Failure
from memwatch.units import parse_share, parse_size

RECORDING_FORMAT = 1


class Tolerance(Struct, frozen=True, omit_defaults=True):
    """One or the other."""

    bytes_per_iteration: float = 0.0
    share: float | None = None
    """Of the process, over the whole job."""

    @classmethod
    def parse(cls, value: str | float) -> "Tolerance":
        """From a size or a percentage."""
        if str(value).strip().endswith("%"):
            return cls(share=parse_share(value))
        return cls(bytes_per_iteration=parse_size(value))


class Limit(Struct, frozen=True):
    bytes: float
    source: str = GIVEN


class _Event(Struct, frozen=True, omit_defaults=True, tag_field="event", tag=str.lower):
    pass


class Began(_Event, frozen=True):
    format: int
    name: str
    environment: Environment
    tolerance: Tolerance
    limit: Limit
    explains: bool = False
    """Whether a leak's cause is looked for."""


class Versions(_Event, frozen=True):
    environment: Environment


class Found(_Event, frozen=True):
    """A loop, whose samples are taken at the same point of each iteration."""

    loop: int
    unit: str
    description: str
    instrument: Instrument
    planned: int | None = None
    first: int = 0


class Sampled(_Event, frozen=True):
    loop: int
    sample: Sample
    room: float | None = None
    """Bytes left under the limit."""
    steps: int | None = None
    """Batches so far, where the unit is an epoch."""
    warming: bool = False
    """Whether a dataset's cache may still be filling."""


class Left(_Event, frozen=True):
    loop: int
    forget: bool = False
    """Whether it turned out to be start-up, or a finer loop than is needed."""


class Capped(_Event, frozen=True):
    loop: int
    iteration: int
    caps: list[Cap]


class Explained(_Event, frozen=True):
    loop: int
    diagnosis: Diagnosis
    final: bool = True
    iteration: int = 0
    """How far the loop has come. It is not sampled while it is traced."""


class Noted(_Event, frozen=True):
    text: str
    urgent: bool = False
    """Whether it is said at once, and not only with the result."""


class Soaked(_Event, frozen=True):
    plan: Plan
    performance: Performance | None


class Ended(_Event, frozen=True):
    seconds: float
    exit_code: int | None = None
    failure: Failure | None = None


Event = Began | Versions | Found | Sampled | Left | Capped | Explained | Noted | Soaked | Ended


def encode_line(value: object) -> bytes:
    # The standard encoder, since file names can hold lone surrogates.
    return f"{json.dumps(msgspec.to_builtins(value), separators=(',', ':'))}\n".encode()
