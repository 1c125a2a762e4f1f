"""Loading a `.keras` file or a SavedModel folder, with one clear line where that fails."""

import os
import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from memwatch.errors import MemwatchError
from memwatch.frameworks.tensorflow_support.keras_versions import is_compiled
from memwatch.frameworks.tensorflow_support.models import KerasModel, Signature, TracedModel
from memwatch.model.targets import Workload

_UNKNOWN_NAME = re.compile(r"Could not (?:locate|deserialize) (?:class|function) '([^']+)'")
_DEFAULT_SIGNATURE = "serving_default"


def load_model(path: str, workload: Workload, modules: Sequence[ModuleType]) -> TracedModel:
    if os.path.isdir(path):
        return _saved_model(path, workload)
    import keras

    own = {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_")
    }
    try:
        model = keras.saving.load_model(path, own, compile=workload.train, safe_mode=True)
    except Exception as error:
        raise MemwatchError(f"{path} {_why_not(error)}") from None
    if not isinstance(model, keras.Model):
        raise MemwatchError(f"{path} holds a {type(model).__name__}; wrap it in a keras.Model")
    if workload.train and not is_compiled(model):
        raise MemwatchError(f"{path} has no loss or optimizer; compile it first, or drop --train")
    return KerasModel(model, workload.shapes)


def _why_not(error: BaseException) -> str:
    text = ""
    cause: BaseException | None = error
    while cause:
        text, cause = f"{text} {cause}", cause.__cause__ or cause.__context__
    if names := _UNKNOWN_NAME.findall(text):
        return f"needs the custom {names[-1]}; name the file that defines it with --import FILE.py"
    if "safe_mode" in text or "enable_unsafe_deserialization" in text:
        return (
            "holds Python code, as a Lambda layer does, which Keras's safe mode refuses; "
            "export it as a SavedModel, or load it yourself in a scenario"
        )
    return f"could not be loaded ({_brief(error)}); save it again with model.save"


def _saved_model(path: str, workload: Workload) -> TracedModel:
    import tensorflow as tf

    if workload.train:
        raise MemwatchError(f"{path} is a SavedModel, which can only be served; drop --train")
    try:
        loaded = tf.saved_model.load(path)
    except Exception as error:
        way_out = "export it again"
        if "Op type not registered" in str(error):
            way_out = "name the package that has that op with --import"
        raise MemwatchError(f"{path} could not be loaded ({_brief(error)}); {way_out}") from None
    signatures: dict[str, Any] = dict(loaded.signatures)
    if not signatures:
        raise MemwatchError(f"{path} has no signature; export it with model.export, or with one")
    name = workload.signature or (_DEFAULT_SIGNATURE if len(signatures) > 1 else min(signatures))
    if name not in signatures:
        raise MemwatchError(
            f"{path} has no signature {name}; choose --signature from {', '.join(signatures)}"
        )
    return Signature(loaded, signatures[name], workload.shapes)


def _brief(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]
