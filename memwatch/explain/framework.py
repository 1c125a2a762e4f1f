"""What the explainer needs to be told about a machine-learning framework."""

from typing import Protocol

from memwatch.model import Grower


class Framework(Protocol):
    def owns_file(self, file: str) -> bool: ...

    def is_tracing_file(self, file: str) -> bool:
        """Whether a frame in this file means that a function is being traced into a graph."""

    def is_tensor_type(self, kind: type) -> bool: ...

    def describe_tensor(self, value: object) -> tuple[str, int] | None:
        """The dtype, shape and device of a tensor or variable, and its bytes."""

    def tensor_overhead(self) -> int:
        """About how many native bytes a tensor takes beyond its data."""

    def is_graph_type(self, kind: type) -> bool:
        """Whether its objects hold graphs. Paths end there: the insides help no one."""

    def graph_kind(self, value: object) -> str: ...

    def graph_size(self, value: object) -> int:
        """Its traces or ops so far."""

    def graph_growth(self, value: object, before: int, iterations: int) -> Grower | None: ...
