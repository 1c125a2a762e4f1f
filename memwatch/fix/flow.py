"""Where a value can go in the project's source, and what is done to it there."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from memwatch.fix.source import (
    Code,
    Comprehension,
    Function,
    Unsafe,
    ancestors,
    call_of,
    call_taking,
    default_of,
    function_of,
    is_stored,
    last_name,
    method_called_on,
    parent,
    scope_of,
    source_of,
)

Reach = Literal["object", "parts", "results"]
"""What is followed: the object itself, also its items and views, or all that is computed of it."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ADDING = words("append appendleft extend extendleft add update setdefault insert put put_nowait")
REMOVING = words("clear pop popleft popitem remove discard difference_update get_nowait")
_IN_PLACE = ADDING | REMOVING | words("sort reverse fill resize itemset partition rotate assign")
_WRITE_TO_AN_ARGUMENT = words(
    "copyto shuffle put place putmask fill_diagonal at readinto recv_into setattr setitem next "
    "heappush heappop heapify insort"
)
_WRITE_OUT = re.compile("print|save|dump|write|plot|show|hist|scatter|assert|log|info|debug|warn")
_PLAIN_VALUES = words(
    "len float int bool round str repr isinstance item tolist shape dtype ndim size numel nbytes"
)
_NO_GRAPH = words("detach numpy data argmax argmin")
_NEW_OBJECTS = words("copy clone astype sum mean std var max min tobytes join format count index")
SAME_OBJECTS = words(
    "list tuple dict zip enumerate sorted reversed iter next max min memoryview asarray as_tensor "
    "from_numpy frombuffer reshape ravel squeeze transpose split partial wait"
)


_DEEPEST = 3
_MOST_PLACES = 5000
"""In a large project, a common name leads everywhere, and following it would take minutes."""

Place = tuple[ast.AST, int]
"""An expression, and the number of containers that lie around the value in it."""


class Flow(NamedTuple):
    nodes: list[ast.AST]
    """Each expression and variable that may be the value."""
    around: list[ast.AST]
    """Each one that may be a container with the value in it."""
    exits: list[ast.AST]
    """Those of both kinds that are returned to a caller outside the project."""


def follow(code: Code, starts: Iterable[ast.AST], reach: Reach, depth: int = 0) -> Flow:
    places = [(start, depth) for start in dict.fromkeys(starts)]
    seen, exits = set(places), list[ast.AST]()
    for place in places:  # it grows while it is read
        for node, layers in () if is_stored(place[0]) else _next(code, place, reach, exits):
            if (reached := (node, max(0, min(layers, _DEEPEST)))) not in seen:
                seen.add(reached)
                places.append(reached)
        if len(places) > _MOST_PLACES:
            raise Unsafe("too many places to follow may use the value", places[0][0])
    return Flow([n for n, d in places if not d], [n for n, d in places if d], exits)


def way_out(code: Code, starts: Iterable[ast.AST], function: Function | None) -> ast.AST | None:
    """Where an object may leave its function: by a return, or into a variable outside."""
    flow = follow(code, starts, "object")
    for node in [*flow.nodes, *flow.around]:
        is_name = isinstance(node, ast.Name)
        is_outside = isinstance(scope_of(node), ast.Module) if function else node in flow.around
        is_given = (
            is_name
            and node in flow.around
            and any(
                isinstance(use, ast.arg) and function_of(use) is function for use in code.uses(node)
            )
        )
        is_returned = isinstance(parent(node), ast.Return | ast.Yield)
        if is_returned or is_given or isinstance(node, ast.Attribute) or (is_name and is_outside):
            return node
    return None


def is_written(node: ast.AST) -> bool:
    """Whether this mention changes the object in place."""
    above, method, call = parent(node), method_called_on(node), call_taking(node)
    if isinstance(above, ast.Subscript | ast.Attribute) and above.value is node and not method:
        return is_stored(above)
    if call and any(k.arg in ("out", "dst") and k.value is node for k in call.keywords):
        return True
    if call:
        name = last_name(call.func)
        # A library's function whose result is not used is called for what it changes.
        owner = getattr(call.func, "value", None)
        is_imported = owner and ast.unparse(owner).partition(".")[0] in source_of(node).imports
        if is_imported and isinstance(parent(call), ast.Expr) and not _WRITE_OUT.search(name):
            return True
        return name in _WRITE_TO_AN_ARGUMENT or (name.endswith("_") and call.args[:1] == [node])
    if method and "inplace" in (keyword.arg for keyword in getattr(parent(above), "keywords", ())):
        return True
    is_target = isinstance(above, ast.AugAssign) and above.target is node
    return is_target or method in _IN_PLACE or method.endswith("_") or method.startswith("assign")


def is_identified(node: ast.AST) -> bool:
    """Whether this mention can tell the object from an equal one."""
    above, call = parent(node), call_taking(node)
    if isinstance(above, ast.Compare) and any(isinstance(o, ast.Is | ast.IsNot) for o in above.ops):
        return not any(isinstance(side, ast.Constant) for side in (above.left, *above.comparators))
    asked = last_name(call.func) if call else last_name(above)
    return asked in words("id is_ ref base _base data_ptr ctypes shares_memory may_share_memory")


def root_of(node: ast.AST) -> ast.AST:
    """The variable or attribute that an expression such as `rows[0].detach()` starts from."""
    match node:
        case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner)):
            return root_of(inner)
    return node


def assigned_values(code: Code, variable: ast.AST) -> list[ast.expr]:
    """The right sides of the assignments to it. One that is unpacked is given whole."""
    values = []
    for use in filter(is_stored, code.uses(variable)):
        above = next(a for a in ancestors(use) if not isinstance(a, ast.Tuple | ast.List))
        if isinstance(above, ast.Assign | ast.AnnAssign | ast.NamedExpr) and above.value:
            values.append(above.value)
    return values


def _next(code: Code, place: Place, reach: Reach, exits: list[ast.AST]) -> Iterator[Place]:
    node, depth = place
    above, has_parts = parent(node), bool(depth) or reach != "object"
    if call := call_taking(node):
        yield from _through_call(code, place, call, reach)
        return
    match above:
        case ast.Attribute(attr=name) if has_parts and name not in ADDING:
            ends = _NO_GRAPH if reach == "results" else () if depth else _NEW_OBJECTS
            if name not in _PLAIN_VALUES and name not in ends:
                yield call_of(above) or above, depth - 1
        case ast.Subscript(value=value) if value is node and has_parts:
            yield above, depth - (not isinstance(above.slice, ast.Slice))
        case ast.Assign(targets=targets):
            yield from _into(code, depth, *targets)
        case ast.AnnAssign() | ast.NamedExpr():
            yield from _into(code, depth, above.target)
            yield from [(above, depth)] if isinstance(above, ast.NamedExpr) else []
        case ast.AugAssign() if depth or reach == "results":
            yield from _into(code, depth, above.target)
        case ast.For() | ast.AsyncFor() | ast.comprehension() if above.iter is node and has_parts:
            yield from _into(code, depth - 1, above.target)
        case ast.withitem(optional_vars=ast.expr() as target):
            yield from _into(code, depth, target)
        case ast.Return() | ast.Yield() | ast.YieldFrom():
            function = next(a for a in ancestors(node) if isinstance(a, Function | ast.Lambda))
            references = [] if isinstance(function, ast.Lambda) else code.references(function)
            if not references or not all(map(call_of, references)):
                exits.append(node)
            depth += isinstance(above, ast.Yield)
            yield from ((call_of(use) or use, depth) for use in references)
        case ast.arguments():  # it is a default
            for parameter in (p for p in (*above.args, *above.kwonlyargs) if default_of(p) is node):
                yield from ((use, depth) for use in code.uses(parameter))
        case ast.BinOp(ast.Constant(str()), ast.Mod()):
            pass
        case ast.BinOp() | ast.UnaryOp() if depth or reach == "results":
            yield above, depth
        case ast.IfExp(test=test) if test is node:
            pass
        case ast.IfExp() | ast.BoolOp() | ast.Await() | ast.Lambda():
            yield above, depth
        case ast.Starred():
            yield above, depth - 1
        case ast.Call() if reach != "object":
            yield above, depth
        case _ if isinstance(above, ast.List | ast.Tuple | ast.Set | ast.Dict | Comprehension):
            yield above, depth + 1


def _through_call(code: Code, place: Place, call: ast.Call, reach: Reach) -> Iterator[Place]:
    node, depth = place
    name, parameters = last_name(call.func), code.parameters(node)
    for parameter in parameters:
        yield from ((use, depth) for use in code.uses(parameter))
    if isinstance(call.func, ast.Attribute) and name in ADDING and not code.library_name(call.func):
        yield from _into(code, depth + (name not in ("extend", "update")), call.func.value)
    if any(isinstance(each, ast.ClassDef) for each in code.definitions(call.func)):
        yield call, depth + 1
    elif name in _PLAIN_VALUES or (parameters and isinstance(call.func, ast.Name)):
        pass
    elif name in SAME_OBJECTS or (reach == "object" and name in ("copy", "deepcopy")):
        yield call, depth - (name in ("next", "max", "min"))
    elif reach == "results":
        yield call, 0


def _into(code: Code, depth: int, *targets: ast.AST) -> Iterator[Place]:
    for target in targets:
        match target:
            case ast.Tuple(items) | ast.List(items):
                yield from _into(code, depth - 1, *items)
            case ast.Subscript(inner) | ast.Call(ast.Attribute(inner)) | ast.Starred(inner):
                yield from _into(code, max(0, depth) + 1, inner)
            case ast.Name() | ast.Attribute():
                yield from ((use, depth) for use in code.uses(target))
