"""Remove a hook on every path out of the function that registers it."""

import ast
import re

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit, unused_name
from memwatch.fix.flow import ADDING, follow, root_of
from memwatch.fix.purity import is_pure_call
from memwatch.fix.source import (
    Code,
    Function,
    Unsafe,
    ancestors,
    following,
    function_of,
    is_stored,
    is_within,
    last_name,
    line_of,
    parent,
    scope_of,
    statement_of,
    text_of,
)


def derive(cause: Cause) -> Edit | None:
    if cause.known_as != "AddedHooks":
        return None
    calls = [
        c
        for s in cause.sources
        for c in s.find(ast.Call)
        if re.fullmatch(r"register_\w*hook", last_name(c.func))
    ]
    functions = {function_of(node) for node in cause.find(ast.stmt)}
    changes = []
    for call in calls:
        if (function := function_of(call)) and function in functions and call.args:
            _check_only_observes(cause.code, call, function)
            changes += _removal(cause.code, call, function)
    proof = "the hook only records values, and they are read only while it is registered"
    return Edit("remove the hook after use", changes, proof)


def _removal(code: Code, call: ast.Call, function: Function) -> list[Change]:
    statement = statement_of(call)
    around = [
        a for a in ancestors(statement) if isinstance(a, ast.stmt) and function_of(a) is function
    ]
    top = [statement, *(a for a in around if following(a) or isinstance(a, ast.For | ast.While))][
        -1
    ]
    if not following(top):
        raise Unsafe("the hook is meant for code that runs after its function", call)
    match statement:
        case ast.Assign([ast.Name() as handle], value) if value is call and top is statement:
            if scope_of(handle) is function and sum(map(is_stored, code.uses(handle))) == 1:
                return [Change("finally", statement, f"{handle.id}.remove()")]
        case ast.Expr(value) if value is call and top is statement:
            name = unused_name(f"handle{_number(call, function)}", call)
            return [
                Change("assign", statement, name),
                Change("finally", statement, f"{name}.remove()"),
            ]
        case ast.Expr(value) if value is call:
            names = unused_name("handles", call)
            return [
                Change("before", top, f"{names} = []"),
                Change("expression", call, f"{names}.append({ORIGINAL})"),
                _removing_all(names, top),
            ]
        case ast.Expr(
            ast.Call(ast.Attribute(ast.Name() as handles, "append"), [value])
        ) | ast.Assign([ast.Name() as handles], ast.ListComp(value)) if (
            value is call and scope_of(handles) is function
        ):
            if not any(isinstance(use, ast.arg) for use in code.uses(handles)):
                return [_removing_all(handles.id, top)]
    raise Unsafe("the hook's handle is kept or passed on", call)


def _removing_all(handles: str, after: ast.stmt) -> Change:
    name = unused_name("handle", after)
    return Change("finally", after, f"for {name} in {handles}:\n    {name}.remove()")


def _number(call: ast.Call, function: Function) -> str:
    earlier = sum(
        line_of(node) < line_of(call) and last_name(node).startswith("register_")
        for node in ast.walk(function)
    )
    return f"_{earlier + 1}" if earlier else ""


def _check_only_observes(code: Code, call: ast.Call, function: Function) -> None:
    """Old hooks run again in each later pass, so what they do there must not matter."""
    given = call.args[0]
    maker = given.func if isinstance(given, ast.Call) else given
    hooks = [given] if isinstance(given, ast.Lambda) else code.definitions(maker)
    if not hooks or any(isinstance(hook, ast.ClassDef) for hook in hooks):
        raise Unsafe("the source of the hook was not found", call)
    for hook in hooks:
        makes_hook = isinstance(given, ast.Call)
        for node in ast.walk(hook):
            result = (
                node.body
                if isinstance(node, ast.Lambda)
                else node.value
                if isinstance(node, ast.Return)
                else None
            )
            is_the_hook = makes_hook and isinstance(node, ast.Return) and function_of(node) is hook
            if result and not is_the_hook and not _gives_none(result):
                raise Unsafe(
                    "the hook returns a value, which changes what the model computes", node
                )
            target = _written(code, node)
            if target is None:
                continue
            arguments = (
                [*given.args, *(k.value for k in given.keywords)]
                if isinstance(given, ast.Call)
                else []
            )
            is_lent = makes_hook and any(
                isinstance(use, ast.arg) and function_of(use) is hook for use in code.uses(target)
            )
            for record in (
                [a for a in arguments if isinstance(a, ast.Name | ast.Attribute)]
                if is_lent
                else [target]
            ):
                _check_record(code, record, node, hook, call)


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


def _check_record(
    code: Code, record: ast.AST, write: ast.AST, hook: ast.AST, call: ast.Call
) -> None:
    function, name = function_of(call), last_name(record)
    uses = code.uses(record)
    is_local = isinstance(record, ast.Name) and scope_of(record) is function
    if is_local and not any(isinstance(use, ast.arg) for use in uses):
        flow = follow(code, [use for use in uses if not is_within(use, hook, call)], "object")
        is_shared = any(
            not is_within(node, function or node)
            or isinstance(node, ast.Attribute)
            or isinstance(parent(node), ast.Return | ast.Yield)
            for node in [*flow.nodes, *flow.around]
        )
        is_rebound = isinstance(
            write, ast.Name
        )  # then its readers have the value, not the variable
        if is_shared and not is_rebound:
            raise Unsafe(f"{name} outlives the function, and old hooks still write to it", write)
        return
    # Each old hook sets the same entry to the same value, which matters only to a later reader.
    sets = is_stored(write) and not isinstance(parent(write), ast.AugAssign)
    sets = sets or (
        isinstance(write, ast.Call) and last_name(write.func) in ("update", "__setitem__")
    )
    if not sets or (is_within(scope_of(record), hook) and isinstance(record, ast.Name)):
        raise Unsafe(f"each old hook changes {name} again", write)
    for use in uses:
        if is_within(use, hook) and use is not record and not is_stored(parent(use)):
            raise Unsafe(f"each old hook reads {name} and changes it again", use)
        is_covered = is_within(use, hook) or (
            function_of(use) is function and line_of(use) > line_of(call)
        )
        if not (is_covered or is_stored(use) or last_name(parent(use)) == "clear"):
            raise Unsafe(f"{name} is read where the hook would be gone", use)
