"""The objects of all active frameworks, behind one describer."""

from collections.abc import Callable, Sequence

from memwatch.frameworks import registry
from memwatch.frameworks.catalogue_file import read_catalogue
from memwatch.frameworks.pipelines import Pipeline
from memwatch.frameworks.protocol import CatalogueEntry, ObjectDescriber
from memwatch.model import Grower

engine_describers: list[ObjectDescriber] = []
"""For an engine's handles to data that lies elsewhere, which are weighed as tensors are."""


def library_catalogue() -> list[CatalogueEntry]:
    """The known leaks of libraries that are no framework."""
    return read_catalogue(__file__, "")


class FrameworkObjects(ObjectDescriber):
    """For the frameworks that are active when it is made. There may be none."""

    def __init__(self) -> None:
        frameworks = registry.active()
        of_frameworks = (
            entry
            for framework in frameworks
            for entry in framework.catalogue()
            if entry.affects(framework.versions()[entry.framework])
        )
        self.catalogue = (*of_frameworks, *library_catalogue())
        self._describers = [found for framework in frameworks if (found := framework.describer())]
        self._describers += engine_describers

    def is_tracing_file(self, file: str) -> bool:
        return any(describer.is_tracing_file(file) for describer in self._describers)

    def is_tensor_type(self, kind: type) -> bool:
        return any(describer.is_tensor_type(kind) for describer in self._describers)

    def describe_tensor(self, value: object) -> tuple[str, int] | None:
        return next(filter(None, (d.describe_tensor(value) for d in self._describers)), None)

    def tensor_bytes(self, value: object) -> int:
        owners = (d for d in self._describers if d.is_tensor_type(type(value)))
        return sum(describer.tensor_bytes(value) for describer in owners)

    def history_sizer(self) -> Callable[[object], int]:
        sizers = [(d.is_tensor_type, d.history_sizer()) for d in self._describers]
        return lambda tensor: sum(size(tensor) for owns, size in sizers if owns(type(tensor)))

    def known_leak(self, name: str, holder: object, gained: Sequence[object]) -> str | None:
        found = (describer.known_leak(name, holder, gained) for describer in self._describers)
        return next(filter(None, found), None)

    def is_graph_type(self, kind: type) -> bool:
        return any(describer.is_graph_type(kind) for describer in self._describers)

    def graph_kind(self, value: object) -> str:
        return self._owner_of_graph(value).graph_kind(value)

    def graph_size(self, value: object) -> int:
        return self._owner_of_graph(value).graph_size(value)

    def graph_growth(self, value: object, before: int, iterations: int) -> Grower | None:
        return self._owner_of_graph(value).graph_growth(value, before, iterations)

    def is_pipeline_type(self, kind: type) -> bool:
        return any(describer.is_pipeline_type(kind) for describer in self._describers)

    def pipeline(self, value: object) -> Pipeline:
        return next(d for d in self._describers if d.is_pipeline_type(type(value))).pipeline(value)

    def _owner_of_graph(self, value: object) -> ObjectDescriber:
        return next(d for d in self._describers if d.is_graph_type(type(value)))
