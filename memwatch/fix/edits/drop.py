"""Stop adding to a container that is never read."""

import ast
from collections.abc import Iterator

from memwatch.fix.container import Container, Write, find_container, is_total_with_graph
from memwatch.fix.edit import Cause, Change, Edit
from memwatch.fix.hidden_reads import check_only_named_uses, own_writes
from memwatch.fix.purity import is_pure_call
from memwatch.fix.source import Code, Comprehension, ancestors, is_within, text_of


def derive(cause: Cause) -> Edit | None:
    container = find_container(cause)
    if not container or not is_never_read(cause.code, container):
        return None
    if is_total_with_graph(cause, container):
        return None  # a total stops growing once it is detached, and then keeps its value
    check_only_named_uses(cause, container)
    changes = [
        Change("replace", write.statement, "\n".join(map(_statement, _kept(cause.code, write))))
        for write in own_writes(cause, container)
    ]
    name = container.name
    return Edit(f"stop adding to {name}", changes, f"nothing in the project reads {name}", name)


def is_never_read(code: Code, container: Container) -> bool:
    """A read that only serves a write, as in `log[len(log)] = line`, goes away with that write."""
    statements = [write.statement for write in container.writes]
    kept = [part for write in container.writes for part in _kept(code, write)]
    return all(is_within(r, *statements) and not is_within(r, *kept) for r in container.reads)


def _statement(value: ast.AST) -> str:
    text = text_of(value)
    return {ast.NamedExpr: f"({text})", ast.GeneratorExp: f"list({text})"}.get(type(value), text)


def _kept(code: Code, write: Write) -> list[ast.AST]:
    """The parts that still have to run, because they draw a random number, say, or may raise."""
    blocks = (each for each in ancestors(write.statement) if isinstance(each, ast.Try))
    if any(block.handlers and is_within(write.statement, *block.body) for block in blocks):
        return [value for value in write.values if not isinstance(value, ast.Name | ast.Constant)]
    keys = [
        key
        for above in ancestors(write.container)
        if is_within(above, write.statement)
        for key in (
            [above.slice] if isinstance(above, ast.Subscript) else getattr(above, "args", [])
        )
        if key not in write.values
    ]
    parts = [write.container, *keys, *write.values]
    if not isinstance(write.statement, ast.Expr):  # an assignment works out its right side first
        parts = [*write.values, write.container, *keys]
    return [effect for part in parts for effect in _effects(code, part)]


def _effects(code: Code, node: ast.AST) -> Iterator[ast.AST]:
    children = sorted(ast.iter_child_nodes(node), key=_start)
    inner = [effect for child in children for effect in _effects(code, child)]
    is_impure = isinstance(node, ast.Call) and not is_pure_call(code, node)
    is_conditional = inner and isinstance(node, ast.IfExp | ast.BoolOp | Comprehension)
    if is_impure or is_conditional or isinstance(node, ast.Await | ast.Yield | ast.NamedExpr):
        yield node
    elif not isinstance(node, ast.Lambda):
        yield from inner


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
