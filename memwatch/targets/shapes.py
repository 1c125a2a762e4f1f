"""The sizes of a model's inputs, as `--shape` gives them."""

import re
from collections.abc import Iterable

from memwatch.errors import MemwatchError

_SHAPE = re.compile(r"(?:(.+)=)?\s*(\d{1,9}(?:\s*[,x]\s*\d{1,9})*)\s*")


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
