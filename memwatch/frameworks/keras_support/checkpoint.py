"""Saving a running job's model."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

WEIGHTS_ONLY = ".weights.h5"


def save_checkpoint(path: Path, model: Any) -> bool:
    """Saves that model, or else the largest one. Returns whether there was one to save."""
    model = _largest_model() if model is None else model
    if model is None:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        (model.save_weights if path.name.endswith(WEIGHTS_ONLY) else model.save)(str(draft))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def _largest_model() -> Any:
    kinds = [sys.modules[name].Model for name in ("keras", "tf_keras") if name in sys.modules]
    models = [
        value
        for value in gc.get_objects()
        if any(type.__subclasscheck__(kind, type(value)) for kind in kinds) and value.built
    ]
    return max(models, key=lambda model: model.count_params(), default=None)
