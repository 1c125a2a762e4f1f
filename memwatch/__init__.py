"""Memory-leak verdicts for TensorFlow and Keras.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memwatch.errors import MemwatchError
    from memwatch.model import Result, Run
    from memwatch.model.storage import load_run, save_run
    from memwatch.monitor.memory_monitor import MemoryMonitor
    from memwatch.targets.scenario import ExpectedLeak, scenario
    from memwatch.testing.assertion import assert_no_leak
    from memwatch.timeline.spans import span
    from memwatch.watching.inside import watch
    from memwatch.watching.keras_callback import WatchCallback

__version__ = "0.1.0"

__all__ = [
    "ExpectedLeak",
    "MemoryMonitor",
    "MemwatchError",
    "Result",
    "Run",
    "WatchCallback",
    "assert_no_leak",
    "load_run",
    "save_run",
    "scenario",
    "span",
    "watch",
]

# Loaded on first use, so that importing memwatch costs nothing.
_HOMES = {
    "ExpectedLeak": "targets.scenario",
    "MemoryMonitor": "monitor.memory_monitor",
    "MemwatchError": "errors",
    "Result": "model",
    "Run": "model",
    "WatchCallback": "watching.keras_callback",
    "assert_no_leak": "testing.assertion",
    "load_run": "model.storage",
    "save_run": "model.storage",
    "scenario": "targets.scenario",
    "span": "timeline.spans",
    "watch": "watching.inside",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'memwatch' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"memwatch.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
