"""optax as a `Framework`. An update within a jitted function counts as a call of that function."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from memwatch.frameworks.hooks import Listener, hook_return, this_thread
from memwatch.frameworks.protocol import Framework


class Optax(Framework):
    title = "optax"
    modules = ("optax",)

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        core: Any = sys.modules.get("jax._src.core")
        is_not_tracing: Callable[[], bool] = core.trace_state_clean

        def updated(*_: object) -> None:
            if is_not_tracing() and not this_thread.is_in_call:
                listener.on_step(None, sys._getframe())

        hook_return(module, "apply_updates", listener, updated)
