"""Makes the measured processes import the version under test.

Python imports this file as it starts, so it uses only the standard library. PYTHONPATH alone
would not do: an editable install may have an import hook that comes before it, and a module that
an old commit lacks would be taken from the user's checkout.
"""

import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from types import ModuleType

FOR_CHILDREN = "MEMWATCH_BISECT_CHILDREN"
_ACTIVE = "MEMWATCH_BISECT"


class _VersionFinder:
    def __init__(self, overlays: list[str], checkout: str, work_tree: str, memwatch: str) -> None:
        self._overlays, self._memwatch = overlays, memwatch
        self._checkout, self._work_tree = checkout, work_tree
        self._arranged: list[str] = []
        self._exempt = [
            os.path.realpath(folder)
            for folder in (sys.prefix, sys.base_prefix, work_tree, *overlays)
            if not _is_within(checkout, os.path.realpath(folder))
        ]

    def install(self) -> None:
        self._arrange_path()
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if sys.path != self._arranged:  # a worker takes its parent's, and a step may add to it
            self._arrange_path()
        if name.partition(".")[0] == "memwatch":  # the code that measures stays the same
            is_ours = self._memwatch and not path
            return PathFinder.find_spec(name, [self._memwatch]) if is_ours else None
        if path is None and name not in sys.stdlib_module_names:
            spec = PathFinder.find_spec(name, self._overlays)
            if spec and spec.origin:
                return spec
        if not self._checkout:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return self._from_work_tree(spec)
        inside = [os.path.abspath(f) for f in (sys.path if path is None else path) if f]
        theirs = [
            self._checkout + folder.removeprefix(self._work_tree)
            for folder in inside
            if _is_within(folder, self._work_tree)
        ]
        if spec := PathFinder.find_spec(name, theirs):
            _refuse_if_compiled(spec)
        return None

    def _arrange_path(self) -> None:
        rest = [entry for entry in sys.path if entry not in self._overlays]
        moved = [self._moved(entry) or entry if isinstance(entry, str) else entry for entry in rest]
        sys.path[:] = self._arranged = [*self._overlays, *moved]

    def _from_work_tree(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not (spec.has_location and spec.origin):
            folders = list(spec.submodule_search_locations or ())
            if any(map(self._moved, folders)):  # a namespace package
                spec.submodule_search_locations = [self._moved(f) or f for f in folders]
            return spec
        file = self._moved(spec.origin)
        if file is None:
            return spec
        _refuse_if_compiled(spec)
        if not os.path.isfile(file):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return importlib.util.spec_from_file_location(spec.name, file)

    def _moved(self, path: str) -> str | None:
        """Where the work tree has a path of the user's checkout. None for any other path."""
        if not self._checkout or _is_within(os.path.abspath(path), self._work_tree):
            return None
        real = os.path.realpath(path)
        if not _is_within(real, self._checkout) or any(_is_within(real, f) for f in self._exempt):
            return None
        return self._work_tree + real.removeprefix(self._checkout)


def _refuse_if_compiled(spec: ModuleSpec) -> None:
    if spec.origin and spec.origin.endswith(tuple(EXTENSION_SUFFIXES)):
        raise ImportError(f"{spec.name} is compiled, so add --build to build each commit")


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        hidden = PathFinder.find_spec("sitecustomize")  # the user's own, or their system's
        if hidden and hidden.loader:
            hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
    finally:
        # The first process only judges and reports. It keeps the installed packages, since a
        # release may bring a NumPy that the judge cannot work with.
        if FOR_CHILDREN in os.environ:
            os.environ[_ACTIVE] = os.environ.pop(FOR_CHILDREN)
        elif _ACTIVE in os.environ:
            _VersionFinder(**json.loads(os.environ[_ACTIVE])).install()


if __name__ == "sitecustomize":
    _start()
