"""A commit's files in a folder of their own, with what the step needs from the user's checkout."""

import importlib.metadata
import json
import os
import shutil
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from memwatch.bisect.git import Repository
from memwatch.bisect.measuring import Prepared, Unusable
from memwatch.bisect.target_file import TargetFile
from memwatch.bisect.uv import Uv
from memwatch.processes.interpreter import Interpreter

# Smaller files are copied, so that a step that writes to one does not change the user's.
_LARGEST_COPY = 1 << 20
# These were made from the user's checkout, and would stand in for the commit's own code.
_BUILT = ("__pycache__", ".pyc", *EXTENSION_SUFFIXES)


class WorkTree:
    def __init__(
        self,
        repository: Repository,
        target: TargetFile,
        scratch: Path,
        python: Interpreter,
        *,
        build: bool,
    ) -> None:
        self._repository, self._target, self._scratch = repository, target, scratch
        self._root, self._tree = repository.root, scratch / "tree"
        self._untracked = [name for name in repository.untracked() if not name.endswith(_BUILT)]
        self._uv = Uv(scratch, python.executable, build=True) if build else None
        self.projects = _installed_from(self._root, python)

    def prepare(self, commit: str) -> Prepared:
        built = self._tree / ".built"
        shutil.rmtree(self._tree, ignore_errors=True)
        self._repository.export(commit, self._tree, self._scratch / "git-index")
        if self._uv:  # before any link is made, through which a build could write
            try:
                self._uv.install(
                    [str(self._moved(p)) for p in self.projects or [self._root]], built
                )
            except Unusable as error:
                raise Unusable(f"it does not build: {error}") from None
            for record in built.glob("*.dist-info/RECORD"):
                record.unlink()  # so that an explanation takes this code for the user's own
        for name in self._untracked:
            self._add(self._root / name, with_parents=False)
        target = self._target.text
        if (file := self._target.file) and file.is_relative_to(self._root):
            self._add(file, with_parents=True)
            target = self._target.at(os.path.relpath(file, Path.cwd().resolve()))
        elif file:
            target = self._target.at(str(file))
        folder = self._moved(Path.cwd().resolve())
        folder.mkdir(parents=True, exist_ok=True)
        return Prepared(
            target=target,
            folder=folder,
            overlays=[built] if self._uv else [],
            checkout=self._root,
            work_tree=self._tree,
        )

    def _add(self, source: Path, *, with_parents: bool) -> None:
        """Give the work tree a file or a folder of the user's, unless the commit has its own."""
        place = self._moved(source)
        if os.path.lexists(place) or not place.resolve().is_relative_to(self._tree):
            return
        # The folder may be a package that the commit does not have yet.
        if not (place.parent.is_dir() or with_parents or source.suffix != ".py"):
            return
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            if source.is_file() and source.stat().st_size <= _LARGEST_COPY:
                shutil.copy(source, place)
            elif not self._scratch.is_relative_to(source):
                place.symlink_to(source)
        except OSError:
            return  # if the step needs it, its own error says so

    def _moved(self, path: Path) -> Path:
        return self._tree / path.relative_to(self._root)


def _installed_from(root: Path, python: Interpreter) -> dict[Path, bool]:
    """The projects in a checkout that are installed, and whether each is in editable mode."""
    projects = {}
    for distribution in importlib.metadata.distributions(path=python.worker_path()):
        try:
            origin = json.loads(distribution.read_text("direct_url.json") or "")
            folder = Path(url2pathname(urlparse(origin["url"]).path)).resolve()
            if folder.is_relative_to(root):
                projects[folder] = bool(origin["dir_info"].get("editable"))
        except (ValueError, KeyError):
            continue  # it came from an index or an archive
    return projects
