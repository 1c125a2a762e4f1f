"""What memwatch needs from a framework. Each method has a default that does nothing."""

import contextlib
import itertools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, Protocol

from msgspec import Struct

from memwatch.frameworks.hooks import Listener
from memwatch.frameworks.pipelines import Pipeline
from memwatch.model import Grower, KnownLeak, Result, SignalName
from memwatch.model.diagnosis import Fault
from memwatch.model.targets import Workload

_BATCHES = 2


class CatalogueEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """A known leak, and how to recognise it by its call stack."""

    name: str
    title: str
    framework: str
    """The name of its module."""
    fault: Fault
    cause: str
    workaround: str
    reproduced_on: tuple[str, ...]
    fingerprint: tuple[tuple[str, ...], ...]
    """Alternatives. In each, every pattern must match some frame of the stack."""
    holder: str | None = None
    """The kind of object that keeps this leak, if one does."""
    remedies: tuple[str, ...] | None = None
    """The remedies that stop it, where that is known. If none does, its advice is withdrawn."""
    unless: str | None = None
    """It does not apply to a cause without a holder if most of its stacks match this pattern."""
    share: float | None = None
    """If given, it is matched against a whole cause, and each pattern must match this share."""
    replaces: tuple[str, ...] = ()
    """The entries whose causes are matched together, and then reported as this one."""
    in_loop: str | None = None
    """If given, a line of the user's that matches this pattern must run in the loop."""
    reports: tuple[str, ...] = ()
    signals: tuple[SignalName, ...] = ()
    """What grows with this leak besides the heap, and so is no leak of its own."""
    spans_lines: bool = False
    """Whether its holder keeps memory that the walk cannot link to it, from any number of lines."""
    block_bytes: tuple[int, ...] = ()
    """If given, the mean size of the blocks must be one of these. Kept tensors have another."""
    since: str | None = None
    fixed_in: str | None = None
    """The first release of the framework that has this leak, and the first that has it no more."""

    def affects(self, version: str | None) -> bool:
        if not (self.since or self.fixed_in):
            return True
        release = release_of(version or "")
        is_fixed = self.fixed_in is not None and release >= release_of(self.fixed_in)
        return bool(release) and release >= release_of(self.since or "0") and not is_fixed

    @property
    def known(self) -> KnownLeak:
        return KnownLeak(
            name=self.name,
            fault=self.fault,
            cause=self.cause,
            workaround=self.workaround,
            fixed_in=self.fixed_in,
        )


def release_of(version: str) -> tuple[int, ...]:
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


@dataclass(frozen=True)
class RemedyTrial:
    """A remedy that can be tried in a fresh worker."""

    action: str
    fits: Callable[[Result], bool]
    """Whether the result has evidence that this remedy may help."""
    between_epochs: Callable[[], object] | None = None
    variables: dict[str, str] | None = None

    @classmethod
    def of_variable(cls, name: str, value: str, fits: Callable[[Result], bool]) -> "RemedyTrial":
        return cls(f"{name}={value}", fits, variables={name: value})


class ObjectDescriber(Protocol):
    """Describes a framework's tensors and graphs to the explainer."""

    def is_tracing_file(self, file: str) -> bool:
        """Whether a frame in this file means that a function is being traced into a graph."""
        return False

    def is_tensor_type(self, kind: type) -> bool: ...

    def describe_tensor(self, value: object) -> tuple[str, int] | None:
        """The dtype, shape and device of a tensor or variable, and the bytes of its data."""

    def tensor_bytes(self, value: object) -> int:
        """The bytes of a tensor's data, and about how many native bytes it takes beyond that."""

    def history_sizer(self) -> Callable[[object], int]:
        """For one walk of the heap: the bytes that a tensor keeps of how it was computed."""
        return lambda tensor: 0

    def known_leak(self, name: str, holder: object, gained: Sequence[object]) -> str | None:
        """The catalogue's entry for a holder of this name that has gained these objects."""
        return None

    def is_graph_type(self, kind: type) -> bool:
        """Whether its objects hold graphs. A holder's path ends there."""
        return False

    def graph_kind(self, value: object) -> str:
        return type(value).__name__

    def graph_size(self, value: object) -> int:
        """The number of its traces or ops so far."""
        return 0

    def graph_growth(self, value: object, before: int, iterations: int) -> Grower | None:
        return None

    def is_pipeline_type(self, kind: type) -> bool:
        """Whether its objects are input pipelines, or iterators over them."""
        return False

    def pipeline(self, value: object) -> Pipeline:
        raise TypeError("this framework has no input pipelines")


class Model(Protocol):
    """A model that memwatch can feed with synthetic batches."""

    def batch(self, size: int, seed: int) -> Any: ...

    def on_batch(self, batch: Any) -> object:
        """One step, as a user would write it, with its result fetched."""


class Placement:
    """Where a model runs. This one uses the default device of a single process."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The model is built within this."""
        return contextlib.nullcontext()

    def step_of(self, model: Model) -> Callable[[], object]:
        endless = itertools.cycle(self._batches(model))
        return lambda: model.on_batch(next(endless))

    def total(self, count: int) -> int:
        """The sum of the counts of all workers. Each waits here for the others."""
        return count

    def _batches(self, model: Model) -> list[Any]:
        return [model.batch(self._workload.batch_size, seed) for seed in range(_BATCHES)]


class Framework(Protocol):
    """A framework is active once the measured code has imported one of its modules.

    Making an instance must not import it.
    """

    title: str
    modules: tuple[str, ...]
    worker_environment: Mapping[str, str] = MappingProxyType({})
    """Default environment variables for workers."""
    checkpoint_suffixes: tuple[str, ...] = ()
    """The endings of the files that it can save a model to."""

    def versions(self) -> dict[str, str | None]:
        """By the name of the field in a run's `environment`."""
        found = {name: getattr(sys.modules.get(name), "__version__", None) for name in self.modules}
        return {name: version and str(version) for name, version in found.items()}

    def owns_file(self, file: str) -> bool:
        """Whether this source file is the framework's, wherever it is installed."""
        homes = (getattr(sys.modules.get(name), "__file__", None) for name in self.modules)
        return any(home and file.startswith(home.removesuffix("__init__.py")) for home in homes)

    # Starting workers.

    def preload(self, module: str) -> tuple[str, ...]:
        """What to import once before forking workers whose code imports this module."""
        return (module,)

    def is_fork_safe(self) -> bool:
        return not self.has_started()

    def import_time_settings(self) -> dict[str, str]:
        """The environment variables that may take effect only if they are set before the import."""
        return {}

    def warm_up(self) -> None:
        """Starts thread pools and allocators, so that the first epochs do not measure them."""
        return None

    # Sampling.

    def has_started(self) -> bool:
        """Whether its runtime is running. A fork gets that runtime's locks without its threads."""
        return False

    def synchronize(self) -> None:
        """Waits for a step's asynchronous work, on the thread that started it.

        It is never called in a job, where the work may be waiting for the job's next line.
        """
        return None

    def has_pending_results(self) -> bool:
        """Whether the heap is still to get results that were asked for. This never waits."""
        return False

    def drop_caches(self) -> None:
        """Drops small caches that would look like a leak while they fill."""
        return None

    def device_bytes(self) -> int | None:
        """The bytes in use in its own pools. This never starts a device."""
        return None

    def reserved_device_bytes(self) -> int | None:
        """The bytes that those pools have taken, in use or not."""
        return None

    def registered_functions(self) -> int | None:
        return None

    def clear_session(self) -> None:
        """Resets its global state, for `--clear-session`."""
        return None

    # Jobs.

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        """Makes a module that has just been imported report its loops."""
        return None

    def save_checkpoint(self, path: Path, model: object) -> bool:
        """Saves that model, or else its largest one. Returns whether it had one to save."""
        return False

    # Models as targets.

    def load_model(
        self, path: str, workload: Workload, modules: Sequence[ModuleType]
    ) -> Model | None:
        return None

    def as_model(self, value: object, workload: Workload) -> Model | None:
        return None

    def placement(self, workload: Workload) -> Placement | None:
        """For a workload with a strategy of this framework."""
        return None

    # Explanations.

    def describer(self) -> ObjectDescriber | None:
        return None

    def catalogue(self) -> Sequence[CatalogueEntry]:
        """Its known leaks. The first that matches a stack wins."""
        return ()

    def remedies(self) -> dict[str, RemedyTrial]:
        return {}
