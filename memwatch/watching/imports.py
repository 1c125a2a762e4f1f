"""Hooking TensorFlow and Keras once the script has imported them, with its own settings."""

import contextlib
import gc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from memwatch.adapter import hooks

_HOOKED = ("tensorflow", "keras", "tf_keras")


class ImportWatch:
    """A finder for `sys.meta_path` that finds nothing itself."""

    def __init__(self, listener: hooks.Listener) -> None:
        self._listener = listener
        self._searching = False
        self._depth = 0

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def is_importing(self) -> bool:
        return self._depth > 0

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _HOOKED or self._searching or name in sys.modules:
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
                execute(module)
                if module.__name__ == name:
                    self._hook(name)
            finally:
                self._depth -= 1

        loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec

    def _hook(self, name: str) -> None:
        with contextlib.suppress(AttributeError):  # an unknown version is watched by time
            if name == "tensorflow":
                hooks.hook_tensorflow(self._listener)
            else:
                hooks.hook_keras(sys.modules[name], self._listener)
        # The import's objects live for good, and would make each sample's collection take 250 ms.
        gc.freeze()
