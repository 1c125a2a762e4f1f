"""PyTorch as a `Framework`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from memwatch.frameworks.catalogue_file import read_catalogue
from memwatch.frameworks.hooks import Listener
from memwatch.frameworks.protocol import CatalogueEntry, Framework, release_of
from memwatch.frameworks.torch_support.checkpoint import save_state
from memwatch.frameworks.torch_support.hooks import hook_torch
from memwatch.frameworks.torch_support.objects import TorchObjects

_SET_BY_PYTORCH = "TORCHINDUCTOR_CACHE_DIR"
_PINNED_COUNTER_FALLS_SINCE = (2, 13)
"""Earlier releases never count pinned memory as freed. There it shows among the mappings."""


class Torch(Framework):
    title = "PyTorch"
    modules = ("torch",)
    checkpoint_suffixes = (".pt", ".pth")

    def has_started(self) -> bool:
        return _started_cuda() is not None

    def import_time_settings(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("TORCH", "PYTORCH_")) and name != _SET_BY_PYTORCH
        }

    def warm_up(self) -> None:
        square = sys.modules["torch"].ones(256, 256, device="cpu")
        (square @ square).sum()

    def synchronize(self) -> None:
        if (cuda := _started_cuda()) and not cuda.is_current_stream_capturing():
            for index, statistics in enumerate(_allocator_statistics()[:-1]):
                # Waiting for a card that the job does not use would take memory on it.
                if _current(statistics, "reserved_bytes"):
                    cuda.synchronize(index)

    def device_bytes(self) -> int | None:
        """On the cards and in pinned host memory. Other CPU tensors are on the heap."""
        if not (statistics := _allocator_statistics()):
            return None
        *cards, pinned = statistics
        live = sum(_current(card, "allocated_bytes") for card in cards)
        return live + _current(pinned, "active_bytes")

    def reserved_device_bytes(self) -> int | None:
        if not (statistics := _allocator_statistics()):
            return None
        *cards, pinned = statistics
        reserved = sum(_current(card, "reserved_bytes") for card in cards)
        return reserved + _current(pinned, "allocated_bytes")  # cached blocks too

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        hook_torch(module, listener)

    def save_checkpoint(self, path: Path, model: object) -> bool:
        return save_state(sys.modules["torch"], path, model)

    def describer(self) -> TorchObjects:
        return TorchObjects(sys.modules["torch"])

    def catalogue(self) -> Sequence[CatalogueEntry]:
        return read_catalogue(__file__, "torch")


def _started_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and getattr(cuda, "is_initialized", bool)() else None


def _allocator_statistics() -> list[dict[str, Any]]:
    """For each card, and last for pinned host memory. It is empty until CUDA has started."""
    if not (cuda := _started_cuda()):
        return []
    cards = [cuda.memory_stats_as_nested_dict(index) for index in range(cuda.device_count())]
    release = release_of(str(getattr(sys.modules.get("torch"), "__version__", "")))
    is_right = release >= _PINNED_COUNTER_FALLS_SINCE
    return [*cards, cuda.host_memory_stats_as_nested_dict() if is_right else {}]


def _current(statistics: dict[str, Any], key: str) -> int:
    counts = statistics.get(key, {})
    return int(counts.get("all", counts).get("current", 0))
