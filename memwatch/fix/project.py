"""The user's project as it is now, and fresh copies of it."""

import contextlib
import functools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from memwatch.errors import MemwatchError
from memwatch.fix.edit import Cause
from memwatch.fix.source import Code
from memwatch.model import Result

_LEFT_OUT = (".git", ".hg", "__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache")
_INSTALLED = ("site-packages", "dist-packages", "node_modules")
# The project is copied for each run, so data beyond these limits is linked.
_MOST_FILES, _MOST_BYTES = 20_000, 256 << 20


class _Listing(NamedTuple):
    folders: list[str]
    sources: dict[str, bytes]
    data: list[str]
    links: list[str]
    """The user's own links, and environments."""
    too_large: list[str]


class Project:
    """Its root is that of the git repository, so that `git apply` takes a diff in any folder."""

    def __init__(self, entry: Path | None) -> None:
        self.folder, self._entry = Path.cwd().resolve(), entry
        self.root = _root_around(self.folder)
        if entry and not entry.is_relative_to(self.root):
            self.root = _root_around(entry.parent)

    @property
    def sources(self) -> dict[str, bytes]:
        """They are read once, so that an edit by the user meanwhile changes no measurement."""
        return self._listing.sources

    @property
    def too_large(self) -> list[str]:
        return self._listing.too_large

    def causes(self, result: Result, changed: Mapping[str, bytes], tree: Path) -> list[Cause]:
        """`tree` is where the project stood when the result was measured."""
        code = Code(
            {
                name: text
                for name, text in {**self.sources, **changed}.items()
                if name.endswith(".py")
            }
        )
        folder = self.moved(self.folder, tree)
        script = code.files.get(os.path.relpath(self._entry or self.root, self.root))
        causes = []
        for leak in result.diagnosis.leaks if result.diagnosis else ():
            lines = [(os.path.relpath(folder / site.file, tree), site.line) for site in leak.sites]
            own = [(code.files[name], line) for name, line in lines if name in code.files]
            causes.append(Cause(leak, code, own, script if result.job else None))
        return causes

    def moved(self, path: Path, tree: Path) -> Path:
        return tree / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def copy_to(self, tree: Path, changed: Mapping[str, bytes]) -> None:
        listing = self._listing
        remove_tree(tree)
        try:
            for name in listing.folders:
                (tree / name).mkdir(parents=True)
            self.moved(self.folder, tree).mkdir(parents=True, exist_ok=True)
            for name in listing.data:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    shutil.copy2(self.root / name, tree / name)
            for name in (*listing.links, *listing.too_large):
                real = Path(os.path.realpath(self.root / name))
                is_inner_link = real != self.root / name
                (tree / name).symlink_to(self.moved(real, tree) if is_inner_link else real)
            for name, content in {**listing.sources, **changed}.items():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).unlink(missing_ok=True)
                (tree / name).write_bytes(content)
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(self.root / name, tree / name)
        except OSError as error:
            raise MemwatchError(
                f"cannot copy the project to {tree}: {error.strerror}; "
                "free some space, or set TMPDIR to another folder"
            ) from None

    @functools.cached_property
    def _listing(self) -> _Listing:
        listing, sizes = _Listing([""], {}, [], [], []), dict[str, int]()
        for folder in listing.folders:  # it grows while it is read
            for entry in _entries(self.root / folder):
                name = os.path.join(folder, entry.name)
                with contextlib.suppress(OSError):  # it is gone, or the target could not read it
                    if entry.is_symlink() or (entry.is_dir() and _is_environment(entry.path)):
                        listing.links.append(name)
                    elif entry.is_dir():
                        is_data = len(sizes) > _MOST_FILES and not any(Path(entry).glob("*.py"))
                        (listing.too_large if is_data else listing.folders).append(name)
                    elif entry.is_file() and name.endswith(".py"):
                        listing.sources[name] = Path(entry).read_bytes()
                    elif entry.is_file():
                        sizes[name] = entry.stat().st_size
        room = _MOST_BYTES
        for name in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[name]
            fits = room >= 0 and len(listing.data) < _MOST_FILES
            (listing.data if fits else listing.too_large).append(name)
        return listing


SCRATCH_PREFIX = "memwatch-fix-"


def remove_tree(tree: Path) -> None:
    for folder, inner, _ in os.walk(tree):  # the target may have made a folder read-only
        for path in (Path(folder, name) for name in inner):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(tree, ignore_errors=True)


def _root_around(folder: Path) -> Path:
    """A home folder that is under version control is not one project."""
    above = [each for each in (folder, *folder.parents) if not Path.home().is_relative_to(each)]
    for mark in (".git", "pyproject.toml"):
        if root := next((each for each in above if (each / mark).exists()), None):
            return root
    return folder


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []
    return [e for e in entries if e.name not in _LEFT_OUT and not e.name.startswith(SCRATCH_PREFIX)]


def _is_environment(folder: str) -> bool:
    marks = (os.path.join(folder, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return os.path.basename(folder) in _INSTALLED or any(map(os.path.exists, marks))
