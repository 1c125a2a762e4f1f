"""The frameworks that memwatch supports, and what the active ones report together."""

import sys
from collections.abc import Iterable

from memwatch.frameworks.jax_support.framework import Jax
from memwatch.frameworks.keras_support.framework import Keras
from memwatch.frameworks.lightning_support.framework import Lightning
from memwatch.frameworks.optax_support.framework import Optax
from memwatch.frameworks.protocol import Framework
from memwatch.frameworks.tensorflow_support.framework import TensorFlow
from memwatch.frameworks.torch_support.framework import Torch
from memwatch.frameworks.transformers_support.framework import Transformers
from memwatch.hook_registry import lasting

SUPPORTED: tuple[Framework, ...] = (TensorFlow(), Torch(), Jax(), Keras())
BY_MODULE = {module: framework for framework in SUPPORTED for module in framework.modules}
_ON_TOP: tuple[Framework, ...] = (Transformers(), Lightning(), Optax())
"""These have loops, but no memory or runtime of their own."""
WITH_LOOPS = BY_MODULE | {module: library for library in _ON_TOP for module in library.modules}

_inherited: list[Framework] = []


def active() -> list[Framework]:
    """The frameworks that this process has imported."""
    return [f for f in SUPPORTED if any(sys.modules.get(module) for module in f.modules)]


def usable() -> list[Framework]:
    """The active frameworks whose runtime may be called. An inherited one may never answer."""
    return [framework for framework in active() if framework not in _inherited]


def active_modules() -> list[str]:
    return [module for module in BY_MODULE if sys.modules.get(module)]


def modules_to_preload(imported: Iterable[str]) -> tuple[str, ...]:
    """For code that imports these modules. Those that belong to no framework are left out."""
    needed = {
        more for name in imported if name in BY_MODULE for more in BY_MODULE[name].preload(name)
    }
    return tuple(module for module in BY_MODULE if module in needed)


def owns_file(file: str) -> bool:
    return any(framework.owns_file(file) for framework in active())


def import_time_settings() -> dict[str, str]:
    return {name: value for f in SUPPORTED for name, value in f.import_time_settings().items()}


def device_bytes() -> int | None:
    return _total(framework.device_bytes() for framework in usable())


def reserved_device_bytes() -> int | None:
    return _total(framework.reserved_device_bytes() for framework in usable())


def registered_functions() -> int | None:
    return _total(framework.registered_functions() for framework in usable())


def clear_session() -> None:
    for framework in active():
        framework.clear_session()


def drop_caches() -> None:
    for framework in usable():
        framework.drop_caches()


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _note_inherited_runtimes() -> None:
    _inherited[:] = [framework for framework in active() if framework.has_started()]


lasting.in_forked_child(_note_inherited_runtimes)
