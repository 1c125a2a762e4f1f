"""Keep a copy of a view, so that the array or tensor that it was cut from can be freed."""

import ast
from collections.abc import Iterator

from memwatch.fix.container import Container, find_container
from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.flow import (
    SAME_OBJECTS,
    assigned_values,
    follow,
    is_identified,
    is_written,
    root_of,
    words,
)
from memwatch.fix.hidden_reads import check_no_reflection
from memwatch.fix.kept_values import kept_values
from memwatch.fix.source import (
    Code,
    Unsafe,
    ancestors,
    argument_for,
    function_of,
    is_stored,
    is_within,
    last_name,
    line_of,
    own_nodes,
    scope_of,
    source_of,
    text_of,
)

_COPIES = {
    "the tensor that it is a view of": f"{ORIGINAL}.clone()",
    "the array that it is a view of": f"{ORIGINAL}.copy()",
    "the chunk that it was cut from": f"{ORIGINAL}.copy()",
    "the buffer that it is a view of": f"memoryview(bytes({ORIGINAL}))",
}
_MAKE_VIEWS = SAME_OBJECTS | words(
    "view detach numpy cpu to float flatten permute unsqueeze narrow select expand chunk unbind "
    "diagonal swapaxes to_numpy head tail contiguous"
)


def derive(cause: Cause) -> Edit | None:
    copy = next((text for kept, text in _COPIES.items() if kept in cause.leak.keeps), None)
    copy = f"{ORIGINAL}.clone()" if cause.known_as == "SharedTensors" else copy
    if not copy or not (container := find_container(cause)):
        return None
    values = kept_values(cause, container)
    if len(values) > len(container.writes):  # of the items of a tuple, only those that are cut out
        values = [value for value in values if _is_cut(cause.code, value)] or values
    check_memory_is_not_shared(cause, container)
    check_no_reflection(cause, container)
    proof = f"neither the items of {container.name} nor what they are cut from is written later"
    changes = [Change("expression", value, copy) for value in values]
    return Edit(f"keep a copy in {container.name}, not a view", changes, proof)


def check_memory_is_not_shared(cause: Cause, container: Container) -> None:
    code, name = cause.code, container.name
    items = follow(code, container.uses, "parts", container.depth + 1).nodes
    for node in items:
        if is_written(node) or is_identified(node):
            raise Unsafe(f"an item of {name} shares its memory on purpose, or is changed", node)
    for value in kept_values(cause, container):
        origins = list(_origins(code, value, value, set()))
        uses = [use for variable, _ in origins for use in code.uses(variable)]
        for node in follow(code, uses, "parts").nodes:
            is_earlier = any(_is_before(code, node, *origin) for origin in origins)
            if (is_written(node) and not is_earlier) or is_identified(node):
                raise Unsafe(f"the views in {name} may see `{text_of(node)}` change", node)


def _is_cut(code: Code, value: ast.expr) -> bool:
    forms = [value, *(assigned_values(code, value) if isinstance(value, ast.Name) else ())]
    return any(isinstance(node, ast.Subscript) for form in forms for node in ast.walk(form))


def _origins(
    code: Code, value: ast.AST, moment: ast.AST, seen: set[ast.AST]
) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each variable that a view may be cut from, and where in its function the view is kept."""
    match value:
        case ast.Call(function, args) if code.library_name(function):
            inner = args[:1] if last_name(function) in SAME_OBJECTS else []
        case ast.Call(ast.Attribute(_, method)) if method not in _MAKE_VIEWS:
            inner = []
        case (
            ast.Call(ast.Attribute(owner))
            | ast.Subscript(owner)
            | ast.Attribute(owner, "T" | "data" | "iloc" | "loc" | "values")
        ):
            inner = [owner]
        case ast.Call(_, args) | ast.Tuple(args):
            inner = args
        case _:
            inner = []
    for each in inner:
        yield from _origins(code, each, moment, seen)
    if not isinstance(value, ast.Name | ast.Attribute) or inner or value in seen:
        return
    variable, uses = value, code.uses(value)
    seen.update(uses)
    yield variable, moment
    for given in assigned_values(code, variable):
        yield from _origins(code, given, moment, seen)
    for use in uses:
        loop = next((a for a in ancestors(use) if isinstance(a, ast.For | ast.comprehension)), None)
        if loop and is_within(use, loop.target):
            yield from _origins(code, loop.iter, moment, seen)
        if isinstance(use, ast.arg) and (taker := function_of(use)):
            for call in code.calls(taker):
                if passed := argument_for(call, use):
                    yield from _origins(code, passed, call, seen)


def _is_before(code: Code, write: ast.AST, variable: ast.AST, moment: ast.AST) -> bool:
    """Whether the write can only reach a new object, before a view of it is kept."""
    uses, function = code.uses(variable), function_of(moment)
    if root_of(write) not in uses or function_of(write) is not function:
        return False
    if line_of(write) >= line_of(moment) or source_of(write) is not source_of(moment):
        return False
    loops = (a for a in ancestors(write) if isinstance(a, ast.For | ast.While))
    turn = next((loop for loop in loops if is_within(moment, loop)), None)
    if not turn and scope_of(variable) is not (function or source_of(moment).nodes[0]):
        return False
    made = [use for use in own_nodes(turn) if use in uses and is_stored(use)] if turn else uses
    return any(line_of(use) < line_of(write) for use in made)
