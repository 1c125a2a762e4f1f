"""What the user chose for a run."""

from dataclasses import dataclass
from typing import Literal, get_args

from memwatch.errors import MemwatchError
from memwatch.model import FEWEST_EPOCHS

Preset = Literal["quick", "default", "full"]

DEFAULT_BUDGET = 20.0
QUICK_BUDGET = 5.0
DEFAULT_EPOCHS = 10
MOST_EPOCHS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: int | None = None
    iterations: int | None = None
    preset: Preset = "default"
    budget: float | None = None
    tolerance: float = 0.0
    clear_session: bool = False
    explain: bool | None = None
    """None explains in a worker, and not in the calling process."""
    explain_expected: bool = True
    fingerprints: bool = False
    """Find the causes of every leak, for a baseline, even where no explanation is wanted."""
    tensor_log: bool = False
    strict: bool = False
    allow_known: bool = False
    max_rss_growth: float | None = None
    max_memory: float | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.epochs is not None and not _whole(self.epochs, FEWEST_EPOCHS, MOST_EPOCHS):
            raise MemwatchError(
                f"epochs is {self.epochs!r}, but a trend takes at least {FEWEST_EPOCHS}; "
                f"give {FEWEST_EPOCHS} to {MOST_EPOCHS:,}, or leave it out"
            )
        if self.iterations is not None and not _whole(self.iterations, 1, 1 << 62):
            raise MemwatchError(
                f"iterations is {self.iterations!r}; give 1 or more, or leave it out"
            )
        if self.preset not in get_args(Preset):
            raise MemwatchError(f"no preset {self.preset!r}; choose {', '.join(get_args(Preset))}")
        if self.allow_known and self.explain is False:
            raise MemwatchError("--allow-known needs the explanation; drop --no-explain")
        for name in ("budget", "max_memory", "timeout"):
            if getattr(self, name) == 0:
                raise MemwatchError(f"{name.replace('_', '-')} is 0; give more, or leave it out")

    @property
    def seconds(self) -> float:
        return self.budget or (QUICK_BUDGET if self.preset == "quick" else DEFAULT_BUDGET)


def _whole(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most
