"""TensorFlow as a `Framework`."""

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from memwatch.frameworks import hooks
from memwatch.frameworks.catalogue_file import read_catalogue
from memwatch.frameworks.keras_support.session import clear_session
from memwatch.frameworks.protocol import CatalogueEntry, Framework, Model, Placement, RemedyTrial
from memwatch.frameworks.tensorflow_support.objects import TensorFlowObjects
from memwatch.model import Leak, Result
from memwatch.model.targets import Workload

_IMPORT_TIME_PREFIXES = ("TF_", "ONEDNN_", "DNNL_", "OMP_", "OPENBLAS_", "MKL_", "KMP_")
_READ_LATER = {"TF_CONFIG", "TF_CPP_MIN_LOG_LEVEL", "TF_FORCE_GPU_ALLOW_GROWTH"}
# The C++ frames that build a kernel for the eager cache, as opposed to running one.
_BUILDS_A_KERNEL = r"KernelAndDevice\w+::Init|::Instantiate|::CreateItem|AddKernelToCache"
_FUNCTIONS = (
    ("eager.polymorphic_function.polymorphic_function", "Function", "__call__", "a tf.function"),
    ("eager.polymorphic_function.concrete_function", "ConcreteFunction", "__call__", "a graph"),
    ("client.session", "BaseSession", "run", "Session.run"),
)


class TensorFlow(Framework):
    title = "TensorFlow"
    modules = ("tensorflow",)
    # Without memory growth, the first worker would take the whole GPU.
    worker_environment = MappingProxyType({"TF_FORCE_GPU_ALLOW_GROWTH": "true"})

    def owns_file(self, file: str) -> bool:
        return super().owns_file(file) or "__autograph_generated_file" in file

    def preload(self, module: str) -> tuple[str, ...]:
        return ("tensorflow", "keras")  # `tf.keras` would otherwise load in every worker

    def is_fork_safe(self) -> bool:
        """Once TensorFlow's thread pools exist, a fork hangs on larger ops."""
        # The eager context's own flag misses a v1 session, but the names of the threads do not.
        for name in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                if name.read_bytes().startswith(b"tf_"):
                    return False
        return True

    def import_time_settings(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_IMPORT_TIME_PREFIXES) and name not in _READ_LATER
        }

    def warm_up(self) -> None:
        """This sets no seed, because a global seed causes a leak of its own."""
        import tensorflow as tf

        if tf.executing_eagerly():
            square = tf.ones((256, 256))
            tf.reduce_sum(tf.matmul(square, square)).numpy()

    def has_started(self) -> bool:
        return _started_context() is not None

    def drop_caches(self) -> None:
        """TensorFlow keeps a tensor for each of the last few hundred Python scalars."""
        bindings = sys.modules.get("tensorflow.python.pywrap_tfe")
        if _started_context() and (clear := getattr(bindings, "TFE_ClearScalarCache", None)):
            clear()

    def device_bytes(self) -> int | None:
        """Each GPU has a pool. The CPU has one under oneDNN, for tensors of 256 KiB and more."""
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

    def registered_functions(self) -> int | None:
        names = getattr(_started_context(), "list_function_names", None)
        return len(names()) if names else None

    def hook_loops(self, module: ModuleType, listener: hooks.Listener) -> None:
        for home, name, method, what in _FUNCTIONS:
            if kind := getattr(sys.modules.get(f"tensorflow.python.{home}"), name, None):
                hooks.hook_call(kind, method, what, listener)

    # These three import their code late, because a watched job never needs it.

    def load_model(self, path: str, workload: Workload, modules: Sequence[ModuleType]) -> Model:
        from memwatch.frameworks.tensorflow_support.model_files import load_model

        return load_model(path, workload, modules)

    def as_model(self, value: object, workload: Workload) -> Model | None:
        from memwatch.frameworks.tensorflow_support.models import KerasModel, is_keras_model

        return KerasModel(value, workload.shapes) if is_keras_model(value) else None

    def placement(self, workload: Workload) -> Placement | None:
        from memwatch.frameworks.tensorflow_support.placement import StrategyPlacement

        return None if workload.strategy == "default" else StrategyPlacement(workload)

    def describer(self) -> TensorFlowObjects:
        return TensorFlowObjects()

    def catalogue(self) -> Sequence[CatalogueEntry]:
        return read_catalogue(__file__, "tensorflow", kernel=_BUILDS_A_KERNEL)

    def remedies(self) -> dict[str, RemedyTrial]:
        return {
            "clear_session": RemedyTrial(
                "keras.backend.clear_session() each epoch", _is_in_tensorflow, _clear_session
            ),
            "clear_kernel_cache": RemedyTrial(
                "clearing TensorFlow's kernel cache each epoch",
                _is_in_tensorflow,
                _clear_kernel_cache,
            ),
            "onednn_off": RemedyTrial.of_variable("TF_ENABLE_ONEDNN_OPTS", "0", _is_in_onednn),
        }


def _started_context() -> Any:
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module and hasattr(module, "context_safe") else None
    return context if getattr(context, "_initialized", False) else None


def _clear_session() -> None:
    importlib.import_module("keras")  # TensorFlow's own state is cleared only through Keras
    clear_session()


def _clear_kernel_cache() -> None:
    getattr(_started_context(), "clear_kernel_cache", _clear_session)()


def _leaks(result: Result) -> list[Leak]:
    return result.diagnosis.leaks if result.diagnosis else []


def _is_in_tensorflow(result: Result) -> bool:
    return any(
        leak.known.fault == "tensorflow"
        if leak.known
        else any("tensorflow::" in frame or "tsl::" in frame for frame in leak.native_frames)
        for leak in _leaks(result)
    )


def _is_in_onednn(result: Result) -> bool:
    frames = [frame for leak in _leaks(result) for frame in leak.native_frames]
    return any("dnnl" in frame or "Mkl" in frame for frame in frames)
