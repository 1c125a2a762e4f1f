"""A cause as it stands in the source, and the changes that may stop it."""

import ast
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from memwatch.fix.source import (
    Code,
    Function,
    Node,
    Source,
    function_of,
    last_name,
    line_of,
    source_of,
)
from memwatch.model import Leak

ORIGINAL = "_ORIGINAL_"
"""In the new text of an expression, this stands for the old one."""


class Change(NamedTuple):
    action: Literal["expression", "replace", "assign", "before", "after", "finally"]
    """`assign` gives a call's result a name. `finally` puts the rest of the block in a `try`."""
    node: ast.AST
    text: str


class Edit(NamedTuple):
    description: str
    changes: Sequence[Change]
    proof: str
    """What the source shows, which a short run could not."""
    drops: str = ""
    """The name of the container that keeps less than before."""
    limit: int = 0
    """The items that it takes before it stops growing."""


@dataclass(frozen=True)
class Cause:
    leak: Leak
    code: Code
    lines: list[tuple[Source, int]]
    """The lines that allocate, as far as they are in the project."""
    script: Source | None = None

    @property
    def known_as(self) -> str:
        return self.leak.known.name if self.leak.known else ""

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(source for source, _ in self.lines))

    def allocates(self, node: ast.AST) -> bool:
        first, last = line_of(node), getattr(node, "end_lineno", 0)
        return any(s is source_of(node) and first <= line <= last for s, line in self.lines)

    def find(self, kind: type[Node]) -> list[Node]:
        """Those on the lines that allocate."""
        return [n for source in self.sources for n in source.find(kind) if self.allocates(n)]

    @functools.cached_property
    def functions(self) -> set[Function | None]:
        """Those that allocate. None stands for a module's own code."""
        return {function_of(node) for node in self.find(ast.expr)}

    def calls_nearby(self) -> list[ast.Call]:
        """All the calls in the functions that allocate."""
        calls = (call for source in self.sources for call in source.find(ast.Call))
        return [call for call in calls if function_of(call) in self.functions]


def unused_name(wanted: str, near: ast.AST) -> str:
    source = source_of(near)
    taken = {last_name(node) for node in source.nodes if not isinstance(node, ast.Attribute)}
    taken |= source.imports.keys()
    numbered = (f"{wanted}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)
