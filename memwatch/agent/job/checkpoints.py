"""Saving a job's work before it is stopped."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from memwatch.frameworks import registry


def save_checkpoint(path: Path, model: object, trainer: Callable[[Path], None] | None) -> str:
    """`trainer` saves the running trainer, if there is one. Returns what happened, in words."""
    savers = [each for each in registry.SUPPORTED if each.checkpoint_suffixes]
    named = [each for each in savers if path.name.endswith(each.checkpoint_suffixes)]
    try:
        if trainer and not named:
            return f"training can resume from {_into_folder(path, trainer)}"
        for saver in reversed(named or savers):  # a Keras model may consist of PyTorch modules
            file = path if named else path / f"model{saver.checkpoint_suffixes[0]}"
            if saver in registry.active() and saver.save_checkpoint(file, model):
                return f"the model is saved in {file}"
    except Exception as error:
        return f"no checkpoint could be saved: {error}"
    titles = " or ".join(saver.title for saver in named or savers)
    return f"no checkpoint could be saved, because the job has no built {titles} model"


def _into_folder(folder: Path, save: Callable[[Path], None]) -> Path:
    """The checkpoint gets its name only when it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        save(Path(draft))
        saved = max(Path(draft).iterdir(), key=lambda path: path.name.startswith("checkpoint"))
        if (final := folder / saved.name).is_dir():
            final.rename(Path(draft, "replaced"))
        return saved.replace(final)
