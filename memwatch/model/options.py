"""What the user chose. Flags, settings and Python arguments all fill this one type."""

import os
from collections.abc import Callable
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model.measurement import FEWEST_EPOCHS
from memwatch.units import parse_seconds, parse_share, parse_size

Preset = Literal["quick", "default", "full"]

DEFAULT_BUDGET = 20.0
QUICK_BUDGET = 5.0
STRETCHED_BUDGET = 120.0
DEFAULT_EPOCHS = 10
MOST_EPOCHS = 1_000_000
DEFAULT_JOB_TOLERANCE = "1%"


class Tolerance(Struct, frozen=True, omit_defaults=True):
    """How much growth is accepted: a size per iteration, or a share of the process."""

    bytes_per_iteration: float = 0.0
    share: float | None = None
    """The share of the process that the whole job may add."""

    @classmethod
    def parse(cls, value: "str | float | Tolerance") -> "Tolerance":
        """Reads a size or a percentage."""
        if isinstance(value, Tolerance):
            return value
        if str(value).strip().endswith("%"):
            return cls(share=parse_share(value))
        return cls(bytes_per_iteration=parse_size(value))


class Options(Struct, frozen=True, kw_only=True):
    """The options of every command. Each command uses the ones that apply to it."""

    python: str | None = None
    """The interpreter of a watched script, if it is not memwatch's own."""

    # What passes.
    tolerance: Tolerance = Tolerance()
    strict: bool = False
    allow_known: bool = False
    max_rss_growth: float | None = None
    fail_on_leak: bool = False
    exclude: tuple[str, ...] = ()
    """Patterns for the names of the processes that are left out of a job's verdict."""

    # How long a step runs, and its worker.
    epochs: int | None = None
    iterations: int | None = None
    preset: Preset = "default"
    budget: float | None = None
    clear_session: bool = False
    max_memory: float | None = None
    timeout: float | None = None

    # What is explained.
    explain: bool | None = None
    """None explains in a worker or a job, but not under `MemoryMonitor.execute`."""
    explain_expected: bool = True
    fingerprints: bool = False
    """Whether a baseline needs the causes of every leak, even if no explanation is wanted."""
    keys: bool = True
    """Whether results may show the keys of dicts, which can be the data of the user's users."""
    tensor_log: bool = False
    peak: bool = False

    # A job's limit and files. The paths are absolute, because the job may change its folder.
    limit: float | None = None
    stop_before_limit: bool = False
    checkpoint: str | None = None
    record: str | None = None
    trace: str | None = None
    trace_calls: bool = False

    def __post_init__(self) -> None:
        if self.epochs is not None and not _is_between(self.epochs, FEWEST_EPOCHS, MOST_EPOCHS):
            raise MemwatchError(
                f"epochs is {self.epochs!r}, but a verdict needs at least {FEWEST_EPOCHS}; "
                f"give {FEWEST_EPOCHS} to {MOST_EPOCHS:,}, or leave it out"
            )
        if self.iterations is not None and not _is_between(self.iterations, 1, 1 << 62):
            raise MemwatchError(
                f"iterations is {self.iterations!r}; give 1 or more, or leave it out"
            )
        if self.preset not in get_args(Preset):
            raise MemwatchError(f"no preset {self.preset!r}; choose {', '.join(get_args(Preset))}")
        if self.allow_known and self.explain is False:
            raise MemwatchError("--allow-known needs the explanation; drop --no-explain")
        for name in ("budget", "max_memory", "timeout", "limit"):
            if getattr(self, name) == 0:
                raise MemwatchError(f"{name.replace('_', '-')} is 0; give more, or leave it out")

    def updated(self, **typed: Any) -> "Options":
        """A copy with values as a user types them, such as "2m". None leaves a value as it is."""
        values = {
            name: _PARSERS[name](value) if name in _PARSERS else value
            for name, value in typed.items()
            if value is not None
        }
        options = replace(self, **values)
        options.__post_init__()  # older versions of msgspec do not call it for a copy
        return options

    @property
    def budget_seconds(self) -> float:
        return self.budget or (QUICK_BUDGET if self.preset == "quick" else DEFAULT_BUDGET)

    @property
    def longest_seconds(self) -> float:
        """A budget that the user did not give may stretch, for a step that is too slow for it."""
        is_given = self.budget or self.preset == "quick"
        return self.budget_seconds if is_given else STRETCHED_BUDGET

    @property
    def stops_before_limit(self) -> bool:
        return self.stop_before_limit or self.checkpoint is not None

    @property
    def records_spans(self) -> bool:
        return self.trace_calls or self.trace is not None


_PARSERS: dict[str, Callable[[Any], object]] = {
    "tolerance": Tolerance.parse,
    **dict.fromkeys(("budget", "timeout"), parse_seconds),
    **dict.fromkeys(("max_rss_growth", "max_memory", "limit"), parse_size),
    **dict.fromkeys(("checkpoint", "record", "trace"), os.path.abspath),
}


def _is_between(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most
