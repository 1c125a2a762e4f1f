"""Give a limit to a dict in which a pure function keeps its results."""

import ast

from memwatch.fix.container import find_container
from memwatch.fix.edit import Cause, Change, Edit
from memwatch.fix.edits.limit_cache import LIMIT
from memwatch.fix.hidden_reads import check_only_named_uses
from memwatch.fix.purity import check_repeatable
from memwatch.fix.source import (
    Function,
    Unsafe,
    function_of,
    is_stored,
    is_within,
    names_in,
    signature,
    source_of,
    text_of,
)


def derive(cause: Cause) -> Edit | None:
    container = find_container(cause)
    if not container or [write.how for write in container.writes] != ["item"]:
        return None
    (write,) = container.writes
    function, store = function_of(write.statement), write.statement
    if not (function and container.reads and isinstance(store, ast.Assign)):
        return None
    if not all(is_within(read, function) for read in container.reads):
        return None
    if not _is_cache(function, store, len(container.reads)):
        return None
    if any(
        value and not ast.unparse(value).endswith(("{}", "()")) for _, value in container.bindings
    ):
        raise Unsafe(f"{container.name} starts with items that are not computed", store)
    if {"threading", "concurrent"} & {
        name.partition(".")[0] for name in source_of(store).imports.values()
    }:
        raise Unsafe(f"another thread may read {container.name} while an item is removed", store)
    check_only_named_uses(cause, container)
    check_repeatable(cause.code, function, container.uses)
    cache, name = text_of(write.container), function.name
    return Edit(
        f"limit {container.name}, the cache of {name}, to {LIMIT} results",
        [
            Change(
                "before",
                store,
                f"if len({cache}) >= {LIMIT}:\n    del {cache}[next(iter({cache}))]",
            )
        ],
        f"{name} is pure, and no caller changes a result or uses its identity",
        container.name,
        LIMIT,
    )


def _is_cache(function: Function, store: ast.Assign, reads: int) -> bool:
    """Whether it returns the same on a hit and on a miss, and its key holds all its arguments."""
    slot = store.targets[0]
    assert isinstance(slot, ast.Subscript)
    item, cache, key, value = map(ast.unparse, (slot, slot.value, slot.slice, store.value))
    body = function.body[bool(ast.get_docstring(function)) :]
    parts: ast.expr = slot.slice
    match body:
        case [ast.Assign([ast.Name(name)], given), *rest] if name == key:
            parts, body = given, rest
    parameters = {each.arg for each in signature(function)}
    in_key = {
        ast.unparse(part) for part in (parts.elts if isinstance(parts, ast.Tuple) else [parts])
    }
    stored = {n.id for s in body for n in ast.walk(s) if isinstance(n, ast.Name) and is_stored(n)}
    has_own_cache = "self" in names_in(slot.value)
    unkeyed = (parameters - in_key - names_in(slot.value)) & names_in(*body)
    if unkeyed - ({"self"} if has_own_cache else set()) or stored & names_in(slot.slice):
        return False
    texts = [ast.unparse(statement) for statement in body]
    results = (f"return {item}", *[f"return {value}"] * isinstance(store.value, ast.Name))
    match body:
        case [ast.If(test, miss, []), _] if ast.unparse(test) == f"{key} not in {cache}":
            return miss[-1] is store and texts[1] == f"return {item}" and reads == 2
        case [ast.If(), *_, last, _] if texts[0] == f"if {key} in {cache}:\n    return {item}":
            return last is store and texts[-1] in results and reads == 2 + (texts[-1] == results[0])
        case [_, ast.If(test, miss, []), _] if texts[0] == f"{value} = {cache}.get({key})":
            is_miss = ast.unparse(test) == f"{value} is None"
            return is_miss and miss[-1] is store and texts[2] == f"return {value}" and reads == 1
    return False
