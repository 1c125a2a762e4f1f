"""An input pipeline, whose stages keep their elements where no walk of the heap can see them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from memwatch.model import Cap


class Stage(NamedTuple):
    """A stage that can keep ever more elements."""

    name: str
    frame: str
    """A part of the name of its C++ frames."""
    keeps: str
    advice: str


class Pipeline(Protocol):
    kind: str
    is_iterator: bool

    def stages(self) -> list[Stage]:
        """Those that can keep ever more elements, the last one first."""

    def filling_cache(
        self, path: str, advance: Callable[[], int], iterations: int, live: Callable[[], int]
    ) -> Cap | None:
        """Its cache, if that is still filling. This may leave the pipeline unusable.

        `advance` calls the step a few times, and returns how many. `iterations` came before.
        """
