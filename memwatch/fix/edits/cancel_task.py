"""Cancel an asyncio task that only waits, on every path out of the function that starts it."""

import ast

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit, unused_name
from memwatch.fix.flow import follow, words
from memwatch.fix.purity import is_pure_call
from memwatch.fix.source import (
    Code,
    Function,
    Unsafe,
    following,
    function_of,
    is_stored,
    is_within,
    last_name,
    method_called_on,
    parent,
    scope_of,
    statement_of,
    text_of,
)

_START = words("create_task ensure_future")


def derive(cause: Cause) -> Edit | None:
    if (
        not any("Task" in each.what for each in cause.leak.grows)
        and "tasks" not in cause.leak.advice
    ):
        return None
    code, functions = cause.code, {function_of(node) for node in cause.find(ast.stmt)}
    calls = [c for s in cause.sources for c in s.find(ast.Call) if last_name(c.func) in _START]
    changes: list[Change] = []
    obstacles = []
    for call in calls:
        if not (function := function_of(call)) or function not in functions or not call.args:
            continue
        try:
            _check_only_waits(code, call.args[0], [])
            changes += _cancelling(code, call, function, len(changes))
        except Unsafe as obstacle:  # it may be the task that does the work, and ends by itself
            obstacles.append(obstacle)
    if obstacles and not changes:
        raise obstacles[0]
    for use in code.named("all_tasks") if changes else ():
        raise Unsafe("the program looks at all its tasks", use)
    proof = "the task only waits, and nothing uses it after its function"
    return Edit("cancel the task that is left waiting", changes, proof)


def _cancelling(code: Code, call: ast.Call, function: Function, earlier: int) -> list[Change]:
    statement = statement_of(call)
    flow = follow(code, [call], "object")
    for node in [*flow.nodes, *flow.around]:
        is_kept = isinstance(node, ast.Attribute) or (
            isinstance(node, ast.Name)
            and scope_of(node) is not function
            and isinstance(scope_of(node), ast.Module | Function)
        )
        if (
            is_kept
            or isinstance(parent(node), ast.Return | ast.Yield)
            or method_called_on(node) == "add_done_callback"
        ):
            raise Unsafe("the task may be used after its function", node)
        if isinstance(node, ast.Name) and not is_within(node, statement, *following(statement)):
            raise Unsafe("the task is used after the block that starts it", node)
    match statement:
        case ast.Assign([ast.Name() as task], value) if value is call:
            if sum(map(is_stored, code.uses(task))) == 1:
                return [Change("finally", statement, f"{task.id}.cancel()")]
        case ast.Expr(value) if value is call:
            name = unused_name(f"task_{earlier}" if earlier else "task", call)
            return [
                Change("assign", statement, name),
                Change("finally", statement, f"{name}.cancel()"),
            ]
        case ast.Assign() | ast.Expr() if isinstance(parent(call), ast.List | ast.Set | ast.Tuple):
            name = unused_name(f"task_{earlier}" if earlier else "task", call)
            return [
                Change("expression", call, f"({name} := {ORIGINAL})"),
                Change("finally", statement, f"{name}.cancel()"),
            ]
    raise Unsafe("the task is started inside another expression", call)


def _check_only_waits(code: Code, coroutine: ast.AST, stack: list[ast.AST]) -> None:
    """Whatever a task would do once its wait is over is lost if it is cancelled."""
    if not isinstance(coroutine, ast.Call):
        raise Unsafe("the source of the task was not found", coroutine)
    definitions = code.definitions(coroutine.func)
    name = code.library_name(coroutine.func) or last_name(coroutine.func)
    if not definitions:
        waits = name in ("asyncio.sleep", "wait", "asyncio.Event", "asyncio.Future", "is_set")
        if not waits and (name == "get" or not is_pure_call(code, coroutine)):
            raise Unsafe(
                f"the task calls {text_of(coroutine.func)}, which may still matter", coroutine
            )
    for definition in (each for each in definitions if each not in stack):
        for node in ast.walk(definition):
            if is_stored(node) and not (
                isinstance(node, ast.Name) and scope_of(node) is definition
            ):
                raise Unsafe("the task changes something when it goes on", node)
            if isinstance(node, ast.Raise | ast.AsyncWith | ast.With | ast.AsyncFor):
                raise Unsafe("the task does more than wait", node)
            if isinstance(node, ast.Call):
                _check_only_waits(code, node, [*stack, definition])
