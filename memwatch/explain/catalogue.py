"""Matching a call stack against the known leaks of the active frameworks."""

import re
from collections.abc import Sequence

from memwatch.explain.allocations import Allocation
from memwatch.frameworks import registry
from memwatch.frameworks.protocol import CatalogueEntry


def frames_of(allocation: Allocation) -> str:
    """The text that an entry's patterns are matched against."""
    functions = allocation.functions or [""] * len(allocation.stack)
    python = [
        f"{file.replace(chr(92), '/')}:{function}"
        for (file, _), function in zip(allocation.stack, functions, strict=True)
    ]
    return "\n".join([*python, *allocation.native])


class Catalogue:
    def __init__(self, entries: Sequence[CatalogueEntry]) -> None:
        self._entries = [entry for entry in entries if not entry.share]
        self._frameworks = {entry.framework for entry in entries if entry.fingerprint}
        self._matches: dict[object, CatalogueEntry | None] = {}

    def held_by(self, kind: str) -> CatalogueEntry | None:
        return next((entry for entry in self._entries if entry.holder == kind), None)

    def match(self, allocation: Allocation) -> CatalogueEntry | None:
        key = allocation.stack, allocation.functions, allocation.native, _mean_block(allocation)
        if key not in self._matches:
            self._matches[key] = self._first_match(allocation)
        return self._matches[key]

    def _first_match(self, allocation: Allocation) -> CatalogueEntry | None:
        frames = frames_of(allocation)
        # TensorFlow and JAX share XLA's C++ frames, so the Python frames decide whose it is.
        owner = self._nearest_framework(allocation)
        matches = [
            entry
            for entry in self._entries
            if owner in (None, entry.framework)
            and _has_its_blocks(entry, allocation)
            and any(all(re.search(p, frames) for p in option) for option in entry.fingerprint)
        ]
        return matches[0] if len({entry.framework for entry in matches}) == 1 else None

    def _nearest_framework(self, allocation: Allocation) -> str | None:
        for file, _ in allocation.stack if len(self._frameworks) > 1 else ():
            for name in self._frameworks:
                if registry.BY_MODULE[name].owns_file(file):
                    return name
        return None


def _mean_block(allocation: Allocation) -> int:
    blocks = allocation.blocks_per_iteration
    return (
        round(allocation.bytes_per_iteration / blocks) if allocation.small_object and blocks else 0
    )


def _has_its_blocks(entry: CatalogueEntry, allocation: Allocation) -> bool:
    mean = _mean_block(allocation)
    return not entry.block_bytes or any(abs(mean - size) <= 1 for size in entry.block_bytes)
