"""Memory-leak verdicts for TensorFlow and Keras.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memwatch import display
from memwatch.version import __version__ as __version__

if TYPE_CHECKING:
    from memwatch.agent.scenario import ExpectedLeak, scenario
    from memwatch.agent.timeline.spans import span
    from memwatch.errors import MemwatchError
    from memwatch.model import Result, Run
    from memwatch.model.storage import load_run, save_run
    from memwatch.session.inside import watch
    from memwatch.session.keras_callback import WatchCallback
    from memwatch.session.memory_monitor import MemoryMonitor
    from memwatch.testing.assertion import assert_no_leak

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
    "ExpectedLeak": "agent.scenario",
    "MemoryMonitor": "session.memory_monitor",
    "MemwatchError": "errors",
    "Result": "model",
    "Run": "model",
    "WatchCallback": "session.keras_callback",
    "assert_no_leak": "testing.assertion",
    "load_run": "model.storage",
    "save_run": "model.storage",
    "scenario": "agent.scenario",
    "span": "agent.timeline.spans",
    "watch": "session.inside",
}


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext memwatch`."""
    importlib.import_module("memwatch.notebook").register(shell)


def _render_for_notebook(results: Sequence[Any]) -> str:
    return str(importlib.import_module("memwatch.reports.html_page").render_fragment(results))


display.renderer = _render_for_notebook

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'memwatch' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"memwatch.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
