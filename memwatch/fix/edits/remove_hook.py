"""Remove a hook on every path out of the function or loop body that registers it."""

import ast
import itertools
import re

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit, unused_name
from memwatch.fix.flow import ADDING, root_of, way_out
from memwatch.fix.purity import is_pure_call
from memwatch.fix.source import (
    Code,
    Unsafe,
    ancestors,
    arguments_of,
    enclosing_loop,
    following,
    function_of,
    is_stored,
    is_within,
    last_name,
    line_of,
    names_in,
    parent,
    scope_of,
    statement_of,
    text_of,
)


def derive(cause: Cause) -> Edit | None:
    if cause.known_as != "AddedHooks":
        return None
    calls = [
        c for c in cause.calls_nearby() if re.fullmatch(r"register_\w*hook", last_name(c.func))
    ]
    changes = []
    for number, call in enumerate(sorted(calls, key=line_of)):
        if (turn := _turn_of(call)) and call.args:
            _check_only_records(cause.code, call, turn)
            name = unused_name(f"handle_{number + 1}" if number else "handle", call)
            changes += _removal(cause.code, call, turn, name)
    proof = "the hook only records values, and they are read only while it is registered"
    return Edit("remove the hook after use", changes, proof)


def _turn_of(call: ast.Call) -> ast.stmt | None:
    """The function or loop that registers it again each time. A loop over layers is neither."""
    loop = enclosing_loop(call)
    while isinstance(loop, ast.For) and names_in(loop.target) & names_in(call):
        loop = enclosing_loop(loop)
    return loop or function_of(call)


def _removal(code: Code, call: ast.Call, turn: ast.stmt, name: str) -> list[Change]:
    top = statement = statement_of(call)
    for above in itertools.takewhile(lambda each: each is not turn, ancestors(statement)):
        if isinstance(above, ast.stmt) and (
            following(above) or isinstance(above, ast.For | ast.While)
        ):
            top = above
    if not following(top):
        raise Unsafe("the hook is meant for code that runs after its function", call)

    def removing_all(handles: str) -> Change:
        return Change("finally", top, f"for {name} in {handles}:\n    {name}.remove()")

    def is_own(variable: ast.Name) -> bool:
        settings = [u for u in code.uses(variable) if is_stored(u) or isinstance(u, ast.arg)]
        return len(settings) == 1 and is_stored(settings[0]) and is_within(settings[0], turn)

    match statement:
        case ast.Expr(value) if value is call and top is statement:
            return [Change("assign", top, name), Change("finally", top, f"{name}.remove()")]
        case ast.Expr(value) if value is call:
            names = unused_name("handles", call)
            adding = Change("expression", call, f"{names}.append({ORIGINAL})")
            return [Change("before", top, f"{names} = []"), adding, removing_all(names)]
        case ast.Assign([ast.Name() as kept], value) if top is statement and is_own(kept):
            if value is call:
                return [Change("finally", top, f"{kept.id}.remove()")]
            if isinstance(value, ast.ListComp) and value.elt is call:
                return [removing_all(kept.id)]
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() as kept, "append"), [value])):
            if value is call and is_own(kept):
                return [removing_all(kept.id)]
    raise Unsafe("the hook's handle is kept or passed on", call)


def _check_only_records(code: Code, call: ast.Call, turn: ast.stmt) -> None:
    """Old hooks run again in each later pass, so what they do there must not matter."""
    given = call.args[0]
    # A call such as `recorder(outputs)` makes the hook, and lends it its arguments.
    maker, lent = (given.func, arguments_of(given)) if isinstance(given, ast.Call) else (None, [])
    hooks = [given] if isinstance(given, ast.Lambda) else code.definitions(maker or given)
    if not hooks or any(isinstance(hook, ast.ClassDef) for hook in hooks):
        raise Unsafe("the source of the hook was not found", call)
    for hook, node in ((each, part) for each in hooks for part in ast.walk(each)):
        match node:
            case ast.Return() if maker and function_of(node) is hook:
                pass
            case ast.Lambda(body=value) | ast.Return(ast.expr() as value) if not _gives_none(value):
                raise Unsafe("the hook returns a value, which changes the model's result", node)
        if not (target := _written(code, node)):
            continue
        parameters = (use for use in code.uses(target) if isinstance(use, ast.arg))
        is_lent = maker and any(function_of(each) is hook for each in parameters)
        for record in filter(last_name, lent) if is_lent else [target]:
            if isinstance(record, ast.Name) and scope_of(record) is turn:
                _check_own_record(code, record, hook, call)
            else:
                _check_shared_record(code, record, node, hook, call)


def _gives_none(value: ast.AST) -> bool:
    if isinstance(value, ast.Call):
        return last_name(value.func) in ("append", "extend", "update", "add", "__setitem__")
    return isinstance(value, ast.Constant) and value.value is None


def _written(code: Code, node: ast.AST) -> ast.AST | None:
    """The variable that a part of the hook changes. Raises Unsafe if it has another effect."""
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in {*ADDING, "__setitem__"}:
            return root_of(node.func.value)
        if not is_pure_call(code, node):
            raise Unsafe(f"the hook calls {text_of(node.func)}, and so does each old one", node)
    elif is_stored(node) and not isinstance(node, ast.Tuple):
        is_own = isinstance(node, ast.Name) and scope_of(node) is function_of(node)
        is_own = is_own and not isinstance(parent(node), ast.AugAssign)
        return None if is_own else root_of(node)
    return None


def _check_own_record(code: Code, record: ast.Name, hook: ast.AST, call: ast.Call) -> None:
    """Each call has a new one, so old hooks write to one that is gone, unless it got out."""
    function = function_of(call)
    uses = [use for use in code.uses(record) if not is_within(use, hook, call)]
    is_shared = any(isinstance(use, ast.arg) or function_of(use) is not function for use in uses)
    # If the hook only binds the name again, a value that got out stays as it is.
    if is_shared or (not is_stored(record) and way_out(code, uses, function)):
        raise Unsafe(f"{record.id} outlives the function, and old hooks still write to it", record)


def _check_shared_record(
    code: Code, record: ast.AST, write: ast.AST, hook: ast.AST, call: ast.Call
) -> None:
    """Each old hook may set the same entry to the same value, if only this turn reads it."""
    turn, name = _turn_of(call) or call, last_name(record)
    sets = is_stored(write) and not isinstance(parent(write), ast.AugAssign)
    sets |= isinstance(write, ast.Call) and last_name(write.func) in ("update", "__setitem__")
    if not sets or (isinstance(record, ast.Name) and is_within(scope_of(record), hook)):
        raise Unsafe(f"each old hook changes {name} again", write)
    is_always = not any(isinstance(a, ast.If) and is_within(a, turn) for a in ancestors(call))
    for use in code.uses(record):
        if (
            use is record
            or is_stored(use)
            or is_stored(parent(use))
            or last_name(parent(use)) == "clear"
        ):
            continue
        is_near = is_within(use, turn) and function_of(use) is function_of(call)
        is_after = is_near and line_of(use) > line_of(call)
        if (
            not (is_always and is_after)
            or is_within(use, hook)
            or isinstance(parent(use), ast.Return)
        ):
            raise Unsafe(f"{name} is read where an old hook may have set it", use)
