"""Keep only the newest items of a list of which no others are read."""

import ast

from memwatch.fix.container import Container, find_container
from memwatch.fix.edit import Cause, Change, Edit
from memwatch.fix.edits.drop import is_never_read
from memwatch.fix.flow import assigned_values
from memwatch.fix.hidden_reads import check_only_named_uses, own_writes
from memwatch.fix.source import (
    Code,
    Unsafe,
    call_taking,
    function_of,
    is_stored,
    last_name,
    parent,
    scope_of,
    source_of,
    text_of,
)

_ADD_AT_THE_END = ("append", "extend", "+=")


def derive(cause: Cause) -> Edit | None:
    container, code = find_container(cause), cause.code
    if not container or is_never_read(code, container):
        return None
    count = newest_read(cause, container)
    writes, name = own_writes(cause, container), container.name
    kind = cause.leak.holder.kind if cause.leak.holder else "list"
    if kind == "deque":
        made = [v for _, v in container.bindings if isinstance(v, ast.Call) and not v.keywords]
        changes = [
            Change("expression", v, f"{text_of(v)[:-1]}{', ' * len(v.args)}maxlen={count})")
            for v in made
            if last_name(v.func) == "deque"
        ]
    else:
        if any(isinstance(n, ast.Call) for write in writes for n in ast.walk(write.container)):
            raise Unsafe(f"{name} is reached through a call", writes[0].statement)
        changes = [
            Change(
                "after",
                w.statement,
                f"del {text_of(w.container)}[:-{_as_written(code, container, count, w.statement)}]",
            )
            for w in writes
        ]
    newest = "the newest item" if count == 1 else f"the newest {count:,} items"
    return Edit(
        f"keep only {newest} of {name}",
        changes,
        f"the project reads only {newest} of {name}",
        name,
        count,
    )


def newest_read(cause: Cause, container: Container) -> int:
    """How many of the newest items all reads together can see. Raises Unsafe if they see more."""
    counts = [1]
    for read in container.reads:
        if (count := _items_seen(cause.code, read)) is None:
            raise Unsafe(f"the program needs this data: {container.name} is read", read)
        counts.append(count)
    kind = cause.leak.holder.kind if cause.leak.holder else "list"
    for write in container.writes:
        if write.how not in _ADD_AT_THE_END or kind not in ("list", "deque", "array", "bytearray"):
            raise Unsafe(
                f"the program needs this data: {container.name} is read", container.reads[0]
            )
    check_only_named_uses(cause, container)
    return max(counts)


def _items_seen(code: Code, read: ast.AST) -> int | None:
    above = parent(read)
    match above:
        case ast.Subscript(value, ast.Slice(lower, upper, None), ast.Load()) if value is read:
            counts = [from_the_end(code, bound) for bound in (lower, upper or lower)]
            return None if None in counts else max(filter(None, counts))
        case ast.Subscript(value, index, ast.Load()) if value is read:
            return from_the_end(code, index)
        case ast.Call(function) if code.library_name(function) == "len":
            return _length_seen(code, above)
    return 1 if _is_truth_test(code, read) else None


def _length_seen(code: Code, length: ast.Call) -> int | None:
    """`len(x) > 50` and `min(len(x), 50)` cannot tell 51 items from more."""
    above = parent(length)
    if isinstance(above, ast.Compare) and len(above.ops) == 1:
        is_left = above.left is length
        bound = constant(code, above.comparators[0] if is_left else above.left)
        reaches = isinstance(above.ops[0], (ast.GtE, ast.Lt) if is_left else (ast.LtE, ast.Gt))
        return None if bound is None else bound + (not reaches)
    if (call := call_taking(length)) and code.library_name(call.func) == "min":
        return min(filter(None, (constant(code, each) for each in call.args)), default=None)
    return 1 if _is_truth_test(code, length) else None


def _is_truth_test(code: Code, node: ast.AST) -> bool:
    above = parent(node)
    if isinstance(above, ast.BoolOp):
        is_last = above.values[-1] is node
        return (isinstance(above.op, ast.And) and not is_last) or _is_truth_test(code, above)
    if isinstance(above, ast.UnaryOp):
        return isinstance(above.op, ast.Not)
    return getattr(above, "test", None) is node


def from_the_end(code: Code, index: ast.expr | None) -> int | None:
    number = constant(code, index)
    return -number if number and number < 0 else None


def constant(code: Code, node: ast.expr | None, depth: int = 0) -> int | None:
    """A whole number that is written out, or given once to a name."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            number_or_none = constant(code, operand, depth)
            return number_or_none and -number_or_none
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
            a, b = constant(code, left, depth), constant(code, right, depth)
            if a is not None and b is not None:
                return {ast.Add: a + b, ast.Sub: a - b, ast.Mult: a * b}[type(operator)]
        case ast.Name() | ast.Attribute() if depth < 4:
            uses, values = code.uses(node), assigned_values(code, node)
            settings = [use for use in uses if is_stored(use) or isinstance(use, ast.arg)]
            # A field's default may be overridden where its class is called.
            is_field = any(
                isinstance(parent(s), ast.AnnAssign) and isinstance(scope_of(s), ast.ClassDef)
                for s in settings
            )
            if len(settings) == len(values) == 1 and not is_field:
                return constant(code, values[0], depth + 1)
    return None


def _as_written(code: Code, container: Container, count: int, write: ast.stmt) -> str:
    """The name that the reads use for the count, so that both change together."""
    for node in (node for read in container.reads for node in ast.walk(parent(read))):
        is_named = isinstance(node, ast.Name) and source_of(node) is source_of(write)
        if is_named and isinstance(node, ast.Name) and constant(code, node) == count:
            function = function_of(write)
            is_hidden = function and any(
                is_stored(n) or isinstance(n, ast.arg)
                for n in ast.walk(function)
                if last_name(n) == node.id
            )
            if isinstance(scope_of(node), ast.Module) and not is_hidden:
                return node.id
    return str(count)
