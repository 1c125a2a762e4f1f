"""The size of the autograd graphs that tensors keep alive. Python's collector cannot see them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

_NODE_BYTES = 400
"""A low estimate: the nodes of a small dense network take about 700 bytes each."""


class GraphWalk:
    """Each node is visited once, for the first tensor that leads to it."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def bytes_below(self, node: Any) -> int:
        return sum(_NODE_BYTES + saved_bytes(found) for found in self.nodes_below(node))

    def nodes_below(self, node: Any) -> Iterator[Any]:
        pending = [node]
        while pending:
            node = pending.pop()
            if node is not None and id(node) not in self._seen:
                self._seen[id(node)] = node
                yield node
                with contextlib.suppress(RuntimeError):  # a custom function's node may be gone
                    pending += [earlier for earlier, _ in node.next_functions]


def saved_bytes(node: Any) -> int:
    """Of the intermediate results that a node keeps for `backward`, which then frees them."""
    total = 0
    kind: type = type(node)
    for name in _saved_names(kind):
        # The raw form runs no unpack hook, which may compute the tensor again.
        with contextlib.suppress(RuntimeError, AttributeError):
            raw = getattr(node, name)
            for saved in raw if type(raw) is tuple else (raw,):
                tensor: Any = None if saved.unpack_hook else saved.data
                if type(tensor).__name__ == "Tensor" and not _is_view_of_a_weight(tensor):
                    total += tensor.nbytes
    return total


def _is_view_of_a_weight(tensor: Any) -> bool:
    """A linear layer saves its transposed weight, which takes no memory of its own."""
    return tensor._base is not None and tensor._base.is_leaf and tensor._base.requires_grad


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
