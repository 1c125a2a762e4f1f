"""The remedies that can be tried, and the evidence that each one fits."""

import gc
from collections.abc import Callable
from dataclasses import dataclass

from memwatch.adapter import runtime
from memwatch.model import Leak, Result
from memwatch.probes.allocators import return_freed_memory

EMPTY_HOLDER = "empty_holder"


@dataclass(frozen=True)
class Treatment:
    action: str
    fits: Callable[[Result], bool]
    between_epochs: Callable[[], object] | None = None
    variables: dict[str, str] | None = None


def _leaks(result: Result) -> list[Leak]:
    return result.diagnosis.leaks if result.diagnosis else []


def _in_tensorflow(result: Result) -> bool:
    return any(
        leak.known.fault == "tensorflow"
        if leak.known
        else any("tensorflow::" in frame or "tsl::" in frame for frame in leak.native_frames)
        for leak in _leaks(result)
    )


def _in_onednn(result: Result) -> bool:
    frames = [frame for leak in _leaks(result) for frame in leak.native_frames]
    return any("dnnl" in frame or "Mkl" in frame for frame in frames)


def _may_be_garbage(result: Result) -> bool:
    python_grows = any(growth.signal == "python_heap" for growth in result.growth)
    return python_grows and any(leak.unheld and not leak.known for leak in _leaks(result))


def _fragmented(result: Result) -> bool:
    return result.verdict == "fragmentation"


def _setting(name: str, value: str, fits: Callable[[Result], bool]) -> Treatment:
    return Treatment(f"{name}={value}", fits, variables={name: value})


REMEDIES = {
    EMPTY_HOLDER: Treatment("emptying {holder} each epoch", lambda result: False),
    "clear_session": Treatment(
        "keras.backend.clear_session() each epoch", _in_tensorflow, runtime.clear_session
    ),
    "clear_kernel_cache": Treatment(
        "clearing TensorFlow's kernel cache each epoch", _in_tensorflow, runtime.clear_kernel_cache
    ),
    "collect": Treatment("gc.collect() each epoch", _may_be_garbage, gc.collect),
    "onednn_off": _setting("TF_ENABLE_ONEDNN_OPTS", "0", _in_onednn),
    "malloc_trim": Treatment("malloc_trim(0) each epoch", _fragmented, return_freed_memory),
    "mmap_threshold": _setting("MALLOC_MMAP_THRESHOLD_", "1048576", _fragmented),
    "arena_max": _setting("MALLOC_ARENA_MAX", "2", _fragmented),
}
