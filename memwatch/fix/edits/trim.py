"""Keep only the newest items of a list of which no others are read."""

import ast

from memwatch.fix.constants import possible_values
from memwatch.fix.container import Container, Write, find_container, is_total_with_graph
from memwatch.fix.edit import Cause, Change, Edit
from memwatch.fix.edits.drop import is_never_read
from memwatch.fix.hidden_reads import check_only_named_uses, own_writes
from memwatch.fix.source import (
    Code,
    Unsafe,
    call_taking,
    function_of,
    last_name,
    parent,
    scope_of,
    source_of,
    text_of,
)

_ADD_AT_THE_END = ("append", "extend", "+=")


def derive(cause: Cause) -> Edit | None:
    container, code = find_container(cause), cause.code
    if not (container and container.writes) or is_never_read(code, container):
        return None
    if is_total_with_graph(cause, container):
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
        changes = [_trimming(code, container, count, write) for write in writes]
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
            counts = [_from_the_end(code, bound) for bound in (lower, upper or lower)]
            return None if None in counts else max(filter(None, counts))
        case ast.Subscript(value, index, ast.Load()) if value is read:
            return _from_the_end(code, index)
        case ast.Call(function) if code.library_name(function) == "len":
            return _length_seen(code, above)
    return 1 if _is_truth_test(code, read) else None


def _length_seen(code: Code, length: ast.Call) -> int | None:
    """`len(x) > 50` and `min(len(x), 50)` cannot tell 51 items from more."""
    above = parent(length)
    if isinstance(above, ast.Compare) and len(above.ops) == 1:
        is_left = above.left is length
        bounds = possible_values(code, above.comparators[0] if is_left else above.left)
        reaches = isinstance(above.ops[0], (ast.GtE, ast.Lt) if is_left else (ast.LtE, ast.Gt))
        return max(bounds) + (not reaches) if bounds else None
    if (call := call_taking(length)) and code.library_name(call.func) == "min":
        known = filter(None, (possible_values(code, each) for each in call.args))
        return min(map(max, known), default=None)
    return 1 if _is_truth_test(code, length) else None


def _is_truth_test(code: Code, node: ast.AST) -> bool:
    above = parent(node)
    if isinstance(above, ast.BoolOp):
        is_last = above.values[-1] is node
        return (isinstance(above.op, ast.And) and not is_last) or _is_truth_test(code, above)
    if isinstance(above, ast.UnaryOp):
        return isinstance(above.op, ast.Not)
    return getattr(above, "test", None) is node


def _from_the_end(code: Code, index: ast.expr | None) -> int | None:
    numbers = possible_values(code, index)
    return -min(numbers) if numbers and max(numbers) < 0 else None


def _trimming(code: Code, container: Container, count: int, write: Write) -> Change:
    """It uses the reads' own name for the window where it can, so that both change together."""
    kept, function = str(count), function_of(write.statement)
    local = {last_name(n) for n in ast.walk(function or write.container) if scope_of(n) is function}
    window: ast.expr
    for read in container.reads:
        match parent(read):
            case ast.Subscript(_, ast.Slice(ast.UnaryOp(ast.USub(), ast.Name(name) as window))):
                is_same = isinstance(scope_of(window), ast.Module) and name not in local
                is_same &= source_of(window) is source_of(write.statement)
            case ast.Subscript(_, ast.Slice(ast.UnaryOp(ast.USub(), ast.Attribute() as window))):
                texts = {ast.unparse(read), ast.unparse(write.container)}
                is_same = texts == {f"{ast.unparse(window.value)}.{container.name}"}
            case _:
                continue
        fewest = min(possible_values(code, window), default=0)
        others = [r for r in container.reads if ast.dump(parent(r)) != ast.dump(parent(read))]
        if is_same and all((_items_seen(code, other) or 0) <= fewest for other in others):
            kept = (
                text_of(window)
                if fewest > 0 and count == max(possible_values(code, window))
                else kept
            )
    return Change("after", write.statement, f"del {text_of(write.container)}[:-{kept}]")
