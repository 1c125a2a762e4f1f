"""Matching a call stack against the known leaks of the active frameworks."""

import re
from collections.abc import Sequence

from memwatch.explain.allocations import Allocation
from memwatch.frameworks.protocol import CatalogueEntry


class Catalogue:
    def __init__(self, entries: Sequence[CatalogueEntry]) -> None:
        self._entries = entries
        self._matches: dict[object, CatalogueEntry | None] = {}

    def named(self, name: str | None) -> CatalogueEntry | None:
        return next((entry for entry in self._entries if entry.name == name), None)

    def held_by(self, kind: str) -> CatalogueEntry | None:
        return next((entry for entry in self._entries if entry.holder == kind), None)

    def match(self, allocation: Allocation) -> CatalogueEntry | None:
        key = allocation.stack, allocation.functions, allocation.native
        if key not in self._matches:
            self._matches[key] = self._first_match(allocation)
        return self._matches[key]

    def _first_match(self, allocation: Allocation) -> CatalogueEntry | None:
        functions = allocation.functions or [""] * len(allocation.stack)
        python = [
            f"{file.replace(chr(92), '/')}:{function}"
            for (file, _), function in zip(allocation.stack, functions, strict=True)
        ]
        frames = "\n".join([*python, *allocation.native])
        for entry in self._entries:
            for option in entry.fingerprint:
                if all(re.search(pattern, frames) for pattern in option):
                    return entry
        return None
