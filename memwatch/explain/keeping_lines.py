"""The line that keeps objects which a library's own loop has made, such as a trainer's batches."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace

from memwatch.explain.allocations import Allocation
from memwatch.explain.evidence import Evidence
from memwatch.explain.source_search import line_that_adds_to
from memwatch.explain.user_code import Line, site_at


def with_keeping_line(evidence: Evidence, call: Line, files: Iterable[str]) -> Evidence:
    """Such objects are traced to `call`, the line that started the loop, which says nothing."""
    own = (h for h in evidence.holders if call in h.lines and not h.holder.library)
    names = (name for held in own for name in reversed(held.holder.path) if name.isidentifier())
    name = next(names, None)
    if not (name and (keeper := line_that_adds_to(name, files))):
        return evidence

    def moved(line: Line) -> Line:
        return keeper if line == call else line

    def all_moved(found: list[Allocation]) -> list[Allocation]:
        return [
            dataclasses.replace(each, line=keeper) if each.line == call else each for each in found
        ]

    holders = [
        replace(
            held,
            lines=tuple(dict.fromkeys(map(moved, held.lines))),
            tensor_lines=tuple((moved(line), size) for line, size in held.tensor_lines),
        )
        for held in evidence.holders
    ]
    return replace(
        evidence,
        holders=holders,
        python_allocations=all_moved(evidence.python_allocations),
        native_allocations=all_moved(evidence.native_allocations),
        sites=[*evidence.sites, (keeper, site_at(keeper, 0))],
    )
