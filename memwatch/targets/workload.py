"""How a target that is a model becomes a step."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from memwatch.errors import MemwatchError

_SHAPE = re.compile(r"(?:(.+)=)?\s*(\d{1,9}(?:\s*[,x]\s*\d{1,9})*)\s*")


@dataclass(frozen=True, kw_only=True)
class Workload:
    batch_size: int = 8
    """For each replica."""
    strategy: str = "default"
    replicas: int = 1
    cluster: str | None = None
    """The TF_CONFIG of this worker."""
    has_own_strategy: bool = False
    train: bool = False
    """For a file. A scenario's model is trained if it is compiled."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Without the batch, by the input's name; under "" for every input that needs one."""
    imports: tuple[str, ...] = ()
    signature: str | None = None


def parse_shapes(typed: Iterable[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in typed:
        match = _SHAPE.fullmatch(text)
        sizes = tuple(map(int, re.split("[,x]", match[2]))) if match else (0,)
        if not match or 0 in sizes:
            raise MemwatchError(
                f"--shape: {text!r} is not a shape; write it without the batch, "
                "like 224,224,3 or tokens=128"
            )
        shapes[match[1] or ""] = sizes
    return shapes
