"""Writing files so that a failure leaves the old content whole."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from memwatch.errors import MemwatchError


def write_atomically(
    path: Path, content: bytes, before_replacing: Callable[[Path], None] | None = None
) -> None:
    """`before_replacing` is given the finished draft, before that takes the place of the file."""
    try:
        if is_stream(path):
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))  # a link stays a link
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_in(target.parent)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            if before_replacing:
                before_replacing(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def check_writable(path: Path) -> None:
    """Raises at once the error that `write_atomically` would raise after the work is done."""
    try:
        if path.is_dir():
            raise _unwritable(path, "it is a folder")
        if is_stream(path):
            return
        parents = Path(os.path.realpath(path)).parents
        draft = _draft_in(next(parent for parent in parents if parent.exists()))
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def file_stems(names: Iterable[str]) -> list[str]:
    """A safe file name for each, distinct even where case is ignored."""
    stems = []
    uses: dict[str, int] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9._-]+", "_", name)[-80:].strip("._-") or "scenario"
        count = uses[stem.lower()] = uses.get(stem.lower(), 0) + 1
        stems.append(stem if count == 1 else f"{stem}+{count}")
    return stems


def is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/stdout, which must not be replaced by a file."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _draft_in(folder: Path) -> Path:
    return folder / f".memwatch-{os.urandom(6).hex()}.tmp"


def _unwritable(path: Path, cause: str | None) -> MemwatchError:
    return MemwatchError(f"cannot write {path}: {cause}; choose another path")
