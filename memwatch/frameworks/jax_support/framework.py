"""JAX as a `Framework`."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from types import MappingProxyType, ModuleType
from typing import Any

from memwatch.frameworks.catalogue_file import read_catalogue
from memwatch.frameworks.hooks import Listener
from memwatch.frameworks.jax_support.hooks import hook_jax
from memwatch.frameworks.jax_support.objects import JaxObjects
from memwatch.frameworks.protocol import CatalogueEntry, Framework

_NEWEST_ARRAYS = 8


class Jax(Framework):
    title = "JAX"
    modules = ("jax",)
    # Otherwise the first worker would take three quarters of the GPU.
    worker_environment = MappingProxyType({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})

    def __init__(self) -> None:
        self._run_last: Callable[[], Any] | None = None

    def has_started(self) -> bool:
        return bool(_started_clients())

    def import_time_settings(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name.startswith("JAX_")}

    def warm_up(self) -> None:
        """Libraries import JAX without using it, and starting it would take a GPU."""
        if _started_clients():
            jax = sys.modules["jax"]
            # JAX runs a small computation at once on the CPU, and queues only a larger one.
            square, product = jax.numpy.ones((32, 32)), jax.jit(lambda x: x @ x)
            self._run_last = lambda: product(square)
            self.synchronize()

    def synchronize(self) -> None:
        """A device runs computations in order, so it is enough to wait for the newest results.

        A step may drop its results, so a worker adds a computation of its own.
        """
        if self._run_last:
            self._run_last().block_until_ready()
        for array in _newest_arrays():
            with contextlib.suppress(RuntimeError):  # the code sees it when it reads the array
                array.block_until_ready()

    def has_pending_results(self) -> bool:
        return not all(array.is_deleted() or array.is_ready() for array in _newest_arrays())

    def device_bytes(self) -> int | None:
        """Arrays on the CPU are on the heap, and that device keeps no statistics."""
        return _total("bytes_in_use")

    def reserved_device_bytes(self) -> int | None:
        return _total("pool_bytes")

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        hook_jax(listener)

    def describer(self) -> JaxObjects:
        return JaxObjects()

    def catalogue(self) -> Sequence[CatalogueEntry]:
        return read_catalogue(__file__, "jax")


def _started_clients() -> list[Any]:
    return list(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).values())


def _newest_arrays() -> list[Any]:
    return [each for client in _started_clients() for each in client.live_arrays()[:_NEWEST_ARRAYS]]


def _total(key: str) -> int | None:
    devices = (device for client in _started_clients() for device in client.local_devices())
    counts = [found[key] for device in devices if key in (found := device.memory_stats() or {})]
    return sum(counts) if counts else None
