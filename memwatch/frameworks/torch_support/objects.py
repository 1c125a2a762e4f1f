"""PyTorch's objects, described for the explainer."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.frameworks.torch_support.graphs import GraphWalk, saved_bytes

_TENSOR_OVERHEAD = 400  # an estimate of the native bytes beside its data
_SAMPLED_TENSORS, _SAMPLED_NODES = 50, 2000


class TorchObjects(ObjectDescriber):
    """Tensors are read through the base class, so that no code of a subclass runs."""

    def __init__(self, torch: Any) -> None:
        self._base, self._unhooked = torch._C._TensorBase, torch._C.DisableTorchFunction

    def is_tensor_type(self, kind: type) -> bool:
        return type.__subclasscheck__(self._base, kind)

    def describe_tensor(self, value: object) -> tuple[str, int] | None:
        if not self.is_tensor_type(type(value)):
            return None
        kind = "Parameter" if type(value).__name__ == "Parameter" else "Tensor"
        try:
            dtype, shape, device = (self._read(value, n) for n in ("dtype", "shape", "device"))
            text = f"{kind} {str(dtype).removeprefix('torch.')} {list(shape)} on {device}"
            return text, 0 if device.type == "meta" else self._read(value, "nbytes")
        except Exception:  # sparse and nested tensors do not state their size
            return kind, 0

    def tensor_bytes(self, value: object) -> int:
        return (self.describe_tensor(value) or ("", 0))[1] + _TENSOR_OVERHEAD

    def history_sizer(self) -> Callable[[object], int]:
        walk, storages = GraphWalk(), set[int]()
        return lambda tensor: (
            walk.bytes_below(self._graph(tensor) or self._gradient_graph(tensor))
            + self._storage_beyond(tensor, storages)
        )

    def known_leak(self, name: str, holder: object, gained: Sequence[object]) -> str | None:
        if name.endswith("_hooks"):
            return "AddedHooks"
        found = (value for value in (holder, *gained) if self.is_tensor_type(type(value)))
        tensors = list(itertools.islice(found, _SAMPLED_TENSORS))
        if any(map(self._gradient_graph, tensors)):
            return "CreateGraph"
        graphs, walk = list(filter(None, map(self._graph, tensors))), GraphWalk()
        # Where the tensors themselves are the larger part, detaching them would not help.
        if sum(map(walk.bytes_below, graphs)) > sum(map(self.tensor_bytes, tensors)):
            # A quarter, since ops that follow the loss are never part of a backward pass.
            nodes = list(itertools.islice(GraphWalk().nodes_below(graphs[0]), _SAMPLED_NODES))
            keeps_inputs = sum(saved_bytes(node) > 8 for node in nodes) > len(nodes) / 4
            return "RetainGraph" if keeps_inputs else "KeptGraph"
        is_shared = any(self._is_shared(tensor) for tensor in tensors if tensor is not holder)
        return "SharedTensors" if is_shared else None

    def _storage_beyond(self, tensor: object, seen: set[int]) -> int:
        """A view keeps all of its storage alive. That counts once, for the first tensor on it."""
        try:
            with self._unhooked():
                storage = self._base.untyped_storage(tensor)
            if storage.device.type == "meta":
                return 0
            size = 0 if storage._cdata in seen else storage.nbytes()
            seen.add(storage._cdata)
            return int(size - self._read(tensor, "nbytes"))
        except RuntimeError:  # it has no storage
            return 0

    def _read(self, tensor: object, name: str) -> Any:
        with self._unhooked():
            return getattr(self._base, name).__get__(tensor)

    def _graph(self, tensor: object) -> Any:
        try:
            return self._read(tensor, "grad_fn")
        except RuntimeError:  # a view whose base was changed in place
            return None

    def _gradient_graph(self, tensor: object) -> Any:
        # Asking any other tensor for its gradient gives a warning.
        if self._graph(tensor) or not self._read(tensor, "requires_grad"):
            return None
        gradient = self._read(tensor, "grad") if self._read(tensor, "is_leaf") else None
        return None if gradient is None else self._graph(gradient)

    def _is_shared(self, tensor: object) -> bool:
        try:
            return self._read(tensor, "is_cpu") and bool(
                self._read(tensor, "untyped_storage")().is_shared()
            )
        except RuntimeError:  # it has no storage
            return False
