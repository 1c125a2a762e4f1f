"""Cancel an asyncio task that only waits, on every path out of the function that starts it."""

import ast

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit, unused_name
from memwatch.fix.flow import assigned_values, follow, way_out, words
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

_WAIT = words(
    "wait is_set create_future asyncio.sleep asyncio.Event asyncio.Future asyncio.get_running_loop"
)
_START = words("create_task ensure_future")


def derive(cause: Cause) -> Edit | None:
    if (
        not any("Task" in each.what for each in cause.leak.grows)
        and "tasks" not in cause.leak.advice
    ):
        return None
    code = cause.code
    calls = [call for call in cause.calls_nearby() if last_name(call.func) in _START]
    changes: list[Change] = []
    obstacles = []
    for call in calls:
        if not (function := function_of(call)) or not call.args:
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
    if node := way_out(code, [call], function):
        raise Unsafe("the task may be used after its function", node)
    for node in follow(code, [call], "object").nodes:
        is_later = not is_within(node, statement, *following(statement))
        if is_later or method_called_on(node) == "add_done_callback":
            raise Unsafe("the task may be used after the block that starts it", node)
    name = unused_name(f"task_{earlier}" if earlier else "task", call)
    match statement:
        case ast.Assign([ast.Name() as task], value) if value is call:
            if sum(map(is_stored, code.uses(task))) == 1:
                return [Change("finally", statement, f"{task.id}.cancel()")]
        case ast.Expr(value) if value is call:
            return [
                Change("assign", statement, name),
                Change("finally", statement, f"{name}.cancel()"),
            ]
        case ast.Assign() | ast.Expr() if isinstance(parent(call), ast.List | ast.Set | ast.Tuple):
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
    waits = name in _WAIT or _reads_an_idle_queue(code, coroutine)
    if not (definitions or waits or is_pure_call(code, coroutine)):
        raise Unsafe(f"the task calls {text_of(coroutine.func)}, which may matter", coroutine)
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


def _reads_an_idle_queue(code: Code, call: ast.Call) -> bool:
    """A task that waits for an item takes it from the others, unless none is ever put."""
    match call:
        case ast.Call(ast.Attribute(ast.Name() | ast.Attribute() as queue, "get"), []):
            made = [ast.unparse(value) for value in assigned_values(code, queue)]
            only_read = all(is_stored(u) or method_called_on(u) == "get" for u in code.uses(queue))
            return made == ["asyncio.Queue()"] and only_read
    return False
