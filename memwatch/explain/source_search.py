"""What the user's source says about a name. Nothing is run."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from memwatch.explain.user_code import Line, parsed

_EPOCH_END = re.compile(r"epoch.*end|end.*epoch|after.*epoch", re.IGNORECASE)


def line_that_reads_at_epoch_end(name: str, files: Iterable[str]) -> Line | None:
    """In a function that is named for an epoch's end, or after the batches of a loop of epochs."""
    for file in files:
        for node in ast.walk(parsed(file)):
            if isinstance(node, ast.FunctionDef) and _EPOCH_END.search(node.name):
                statements = node.body
            elif isinstance(node, ast.For) and "epoch" in ast.unparse(node.target).lower():
                loops = [i for i, inner in enumerate(node.body) if isinstance(inner, ast.For)]
                statements = node.body[loops[0] + 1 :] if loops else []
            else:
                continue
            uses = [use for statement in statements for use in _uses([name], statement)]
            inner = [each for statement in statements for each in ast.walk(statement)]
            # What adds to it there keeps a record of each epoch, which clearing would destroy.
            changed = {each.value for each in inner if _changes_its_value(each)}  # type: ignore[attr-defined]
            if uses and changed.isdisjoint(uses):
                return file, uses[-1].lineno
    return None


def line_that_empties(name: str, adding: Line) -> Line | None:
    """In a loop around the one in which that line adds to it, so that each turn starts anew."""
    file, number = adding
    loops = [
        node
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.For | ast.While) and node.lineno < number <= (node.end_lineno or 0)
    ]
    for statement in (statement for loop in loops[:-1] for statement in loop.body):
        match statement:
            case (
                ast.Expr(ast.Call(ast.Attribute(target, "clear")))
                | ast.Delete([ast.Subscript(target, ast.Slice(None, None))])
                | ast.Assign([target], ast.List([]) | ast.Dict([]))
            ) if next(_uses([name], target), None) is target:
                return file, statement.lineno
    return None


def line_that_sets(names: Collection[str], files: Iterable[str]) -> Line | None:
    """The only line that assigns or adds to one of these attributes or keys, if there is one."""
    lines = set()
    for file in files:
        changed = {each.value for each in ast.walk(parsed(file)) if _changes_its_value(each)}  # type: ignore[attr-defined]
        for use in _uses(names, parsed(file)):
            if not isinstance(use, ast.Name) and (use in changed or isinstance(use.ctx, ast.Store)):
                lines.add((use in changed, (file, use.lineno)))
    # A container that is added to was made empty, so the line that made it closes no cycle.
    last = [line for adds, line in lines if adds] or [line for _, line in lines]
    return last[0] if len(last) == 1 else None


def line_that_adds_to(name: str, files: Iterable[str]) -> Line | None:
    """The only line that adds to a container of this name, if there is one."""
    lines = {
        (file, node.lineno)
        for file in files
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.Attribute | ast.Subscript) and _changes_its_value(node)
        if any(_uses([name], node.value))
    }
    return lines.pop() if len(lines) == 1 else None


def _uses(
    names: Collection[str], top: ast.AST
) -> Iterator[ast.Name | ast.Attribute | ast.Subscript]:
    for node in ast.walk(top):
        match node:
            case (
                ast.Name(id=name)
                | ast.Attribute(attr=name)
                | ast.Subscript(slice=ast.Constant(value=str(name)))
            ) if name in names:
                yield node


def _changes_its_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    return isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "update")
