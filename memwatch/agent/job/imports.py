"""Hooking a framework or a server once the script has imported it, with its own settings."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from memwatch.agent.peak_tracing import peak_tracer
from memwatch.frameworks import hooks, registry


def import_tracers() -> None:
    """Call this before the job runs. A later import could break its loop over `sys.modules`."""
    with contextlib.suppress(ImportError):
        importlib.import_module("memray")


class ImportHook:
    """A finder for `sys.meta_path` that finds nothing itself."""

    def __init__(self, listener: hooks.Listener) -> None:
        self._hooks: dict[str, Callable[[ModuleType], None]] = {
            name: functools.partial(framework.hook_loops, listener=listener)
            for name, framework in registry.BY_MODULE.items()
        }
        self._searching = False
        self._depth = 0

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def add(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        """Calls the hook once that module has been imported, which may be now."""
        self._hooks[name] = hook
        if name in sys.modules:
            self._hook(name)

    def is_importing(self) -> bool:
        return self._depth > 0

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._hooks or self._searching or name in sys.modules:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or (loader := spec.loader) is None:
            return spec
        execute = loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            self._depth += 1
            try:
                with peak_tracer.paused():  # tracing makes this import several times as slow
                    execute(module)
                if module.__name__ == name:
                    self._hook(name)
            finally:
                self._depth -= 1

        loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec

    def _hook(self, name: str) -> None:
        with contextlib.suppress(AttributeError):  # an unknown version is sampled once a second
            self._hooks[name](sys.modules[name])
