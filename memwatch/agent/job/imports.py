"""Hooking a framework or a server once the script has imported it, with its own settings."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from memwatch.agent.peak_tracing import peak_tracer
from memwatch.explain.user_code import namespace
from memwatch.hook_registry import Hooks


def import_tracers() -> None:
    """Call this before the job runs. A later import could break its loop over `sys.modules`."""
    with contextlib.suppress(ImportError):
        importlib.import_module("memray")


class ImportHook:
    """A finder for `sys.meta_path` that finds nothing itself."""

    def __init__(self) -> None:
        self._hooks: dict[str, Callable[[ModuleType], None]] = {}
        self._hooked: set[str] = set()
        self._searching = False

    def add(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._hooks[name] = hook

    def install(self, hooks: Hooks) -> None:
        self.hook_imported()
        sys.meta_path.insert(0, self)
        hooks.add("sys.meta_path", functools.partial(sys.meta_path.remove, self))

    def hook_imported(self) -> None:
        """Hooks the modules that were imported without this finder."""
        for name in self._hooks.keys() - self._hooked:
            if sys.modules.get(name) and not _is_being_imported(name):
                self._hook(name)

    def is_importing(self) -> bool:
        return any(map(_is_being_imported, list(self._hooks)))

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
            with peak_tracer.paused():  # tracing makes this import several times as slow
                execute(module)
            if module.__name__ == name:
                self._hook(name)

        loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec

    def _hook(self, name: str) -> None:
        self._hooked.add(name)
        with contextlib.suppress(AttributeError):  # an unknown version is sampled once a second
            self._hooks[name](sys.modules[name])


def files_being_imported() -> list[str]:
    """Each import that is under way has a lock, on whichever thread it runs."""
    names = list(getattr(sys.modules["_frozen_importlib"], "_module_locks", ()))
    modules = (sys.modules.get(name) for name in names if _is_being_imported(name))
    files = (namespace(module).get("__file__") for module in modules if module is not None)
    return [file for file in files if isinstance(file, str)]


def _is_being_imported(name: str) -> bool:
    module: Any = sys.modules.get(name)
    spec = namespace(module).get("__spec__") if issubclass(type(module), ModuleType) else None
    return bool(getattr(spec, "_initializing", False))
