"""Keras as a `Framework`."""

import os
from pathlib import Path
from types import ModuleType

from memwatch.frameworks.hooks import Listener
from memwatch.frameworks.keras_support.checkpoint import WEIGHTS_ONLY, save_checkpoint
from memwatch.frameworks.keras_support.hooks import hook_keras
from memwatch.frameworks.keras_support.session import clear_session
from memwatch.frameworks.protocol import Framework

_DEFAULT_BACKEND = "tensorflow"


class Keras(Framework):
    title = "Keras"
    modules = ("keras", "tf_keras")
    checkpoint_suffixes = (".keras", WEIGHTS_ONLY)

    def preload(self, module: str) -> tuple[str, ...]:
        backend = os.environ.get("KERAS_BACKEND", _DEFAULT_BACKEND)
        return (backend if module == "keras" else "tensorflow", module)

    def import_time_settings(self) -> dict[str, str]:
        given = {name: value for name, value in os.environ.items() if name.startswith("KERAS_")}
        return {"KERAS_BACKEND": _DEFAULT_BACKEND} | given

    def clear_session(self) -> None:
        clear_session()

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        hook_keras(module, listener)

    def save_checkpoint(self, path: Path, model: object) -> bool:
        return save_checkpoint(path, model)
