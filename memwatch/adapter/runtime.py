"""Importing, warming up, counting and clearing TensorFlow's runtime."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

_IMPORT_TIME_PREFIXES = ("TF_", "KERAS_", "ONEDNN_", "DNNL_", "OMP_", "OPENBLAS_", "MKL_", "KMP_")
_READ_LATER = {"TF_CONFIG", "TF_CPP_MIN_LOG_LEVEL", "TF_FORCE_GPU_ALLOW_GROWTH"}
_DEFAULTS = {"KERAS_BACKEND": "tensorflow"}

WORKER_ENVIRONMENT = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""Defaults for workers. Without memory growth, the first worker would take the whole card."""


def preload() -> None:
    import keras  # noqa: F401
    import tensorflow  # noqa: F401


def runtime_started() -> bool:
    """Whether TensorFlow's thread pools exist. A fork made after that hangs on larger ops."""
    # The eager context's own flag misses a v1 session; the threads' names do not.
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().startswith(b"tf_"):
                return True
    return False


def import_time_settings() -> dict[str, str]:
    """The environment variables that may take effect only if set before the import."""
    return _DEFAULTS | {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_IMPORT_TIME_PREFIXES) and name not in _READ_LATER
    }


def warm_up() -> None:
    """Start the thread pools and allocators. Sets no seed, since a global seed itself leaks."""
    preload()
    import tensorflow as tf

    if tf.executing_eagerly():
        square = tf.ones((256, 256))
        tf.reduce_sum(tf.matmul(square, square)).numpy()


def registered_functions() -> int | None:
    context = _started_context()
    try:
        return len(context.list_function_names()) if context else None
    except AttributeError:
        return None


def device_bytes() -> int | None:
    """Bytes in use in TensorFlow's own pools. Never starts a device.

    GPUs have one each. The CPU has one under oneDNN, for tensors of 256 KiB and more, and the
    heap shows a leak into it only as rare, doubling steps.
    """
    if not _started_context():
        return None
    config = sys.modules["tensorflow"].config
    # Logical CPUs share one allocator.
    devices = config.list_logical_devices("GPU") + config.list_logical_devices("CPU")[:1]
    used = []
    for device in devices:
        with contextlib.suppress(ValueError):  # its allocator keeps no statistics
            used.append(config.experimental.get_memory_info(device.name)["current"])
    return sum(used) if used else None


def drop_scalar_cache() -> None:
    """TensorFlow keeps a tensor for each recent Python scalar, up to some hundreds of them.

    A changing learning rate would look like a leak for as long as that cache fills.
    """
    bindings = sys.modules.get("tensorflow.python.pywrap_tfe")
    if _started_context() and (clear := getattr(bindings, "TFE_ClearScalarCache", None)):
        clear()


def clear_session() -> None:
    import keras

    # The monitor collects garbage itself before each sample.
    keras.backend.clear_session(free_memory=False)


def clear_kernel_cache() -> None:
    context = _started_context()
    if hasattr(context, "clear_kernel_cache"):
        context.clear_kernel_cache()
    else:
        clear_session()


def _started_context() -> Any:
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module and hasattr(module, "context_safe") else None
    return context if getattr(context, "_initialized", False) else None
