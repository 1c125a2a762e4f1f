"""The `scenario` decorator and its registry."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import TypeVar, overload

from memwatch.errors import MemwatchError
from memwatch.model import Expected
from memwatch.model.targets import DEFAULT_FULL_ITERATIONS, Listing
from memwatch.units import parse_size

Step = Callable[[], object]
SetUp = TypeVar("SetUp", bound=Callable[[], object])


@dataclass(frozen=True, init=False)
class ExpectedLeak:
    """Marks a scenario that is known to leak. It passes at up to twice the marked rate."""

    bytes_per_iteration: float
    reason: str

    def __init__(self, bytes_per_iteration: float | str, reason: str) -> None:
        object.__setattr__(self, "bytes_per_iteration", parse_size(bytes_per_iteration))
        object.__setattr__(self, "reason", reason)


@dataclass(frozen=True)
class Scenario:
    listing: Listing
    set_up: Callable[[], object]

    @contextlib.contextmanager
    def prepared(self) -> Iterator[Step]:
        """Run the set-up, give its step, and run whatever follows its `yield` afterwards."""
        with contextlib.ExitStack() as stack:
            if inspect.isgeneratorfunction(self.set_up):
                step = stack.enter_context(contextlib.contextmanager(self.set_up)())
            else:
                step = self.set_up()
            if not callable(step):
                raise MemwatchError(
                    f"scenario {self.listing.name} gave {type(step).__name__}, not a step; "
                    "its function sets up, then returns or yields the function to measure"
                )
            yield step


registered: list[Scenario] = []


@overload
def scenario(name: SetUp, /) -> SetUp: ...
@overload
def scenario(
    name: str | None = None,
    *,
    full_iterations: int = ...,
    expected_leak: ExpectedLeak | None = ...,
) -> Callable[[SetUp], SetUp]: ...
def scenario(
    name: str | SetUp | None = None,
    *,
    full_iterations: int = DEFAULT_FULL_ITERATIONS,
    expected_leak: ExpectedLeak | None = None,
) -> SetUp | Callable[[SetUp], SetUp]:
    """Register a function that sets up, then returns or yields the step to measure.

    `name` defaults to `module.function`. `full_iterations` is the length of an epoch under
    `--preset full`. The first line of the docstring describes the scenario in `memwatch list`.
    """
    if not isinstance(full_iterations, int) or full_iterations < 1:
        raise MemwatchError(f"full_iterations is {full_iterations!r}; give a whole number above 0")
    if not isinstance(expected_leak, ExpectedLeak | None):
        raise MemwatchError("expected_leak takes memwatch.ExpectedLeak(rate, reason)")

    def register(set_up: SetUp) -> SetUp:
        given = name if isinstance(name, str) else None
        listing = Listing(
            given or f"{set_up.__module__.rpartition('.')[2]}.{set_up.__name__}",
            (inspect.getdoc(set_up) or "").partition("\n")[0],
            full_iterations,
            Expected(*astuple(expected_leak)) if expected_leak else None,
            getattr(set_up, "__name__", ""),
        )
        registered.append(Scenario(listing, set_up))
        return set_up

    return register(name) if callable(name) else register
