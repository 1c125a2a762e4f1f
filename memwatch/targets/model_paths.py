"""Telling a model from other files, before TensorFlow is imported."""

import os
import zipfile

from memwatch.errors import MemwatchError

_SUFFIXES = (".keras", ".h5", ".hdf5", ".pb")
_WANTED = "give a .keras file, a SavedModel folder, or Python code as file.py:function"


def names_a_model(text: str, path: str) -> bool:
    """Whether the user meant a model. Any file that is not Python source is taken for one."""
    return not text.endswith(".py") and (text.endswith(_SUFFIXES) or os.path.exists(path))


def checked_model(path: str) -> str:
    if os.path.basename(path) == "saved_model.pb" and os.path.isfile(path):
        path = os.path.dirname(path) or "."
    if os.path.isdir(path):
        if not any(os.path.isfile(os.path.join(path, f"saved_model.{e}")) for e in ("pb", "pbtxt")):
            raise MemwatchError(f"{path} is a folder without saved_model.pb; {_WANTED}")
    elif not os.path.exists(path):
        raise MemwatchError(f"no such file: {path}; check the path")
    elif not os.access(path, os.R_OK):
        raise MemwatchError(f"cannot read {path}; check its permissions")
    elif path.endswith((".h5", ".hdf5")):
        raise MemwatchError(
            f"{path} is HDF5, which not every Keras 3 loads in safe mode; save it as a .keras file"
        )
    elif not _is_keras_archive(path):
        raise MemwatchError(f"{path} is not a model, or is cut short; {_WANTED}")
    elif not path.endswith(".keras"):
        raise MemwatchError(f"{path} is a Keras model, but Keras needs its name to end in .keras")
    return path


def _is_keras_archive(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "config.json" in archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
