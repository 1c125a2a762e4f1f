"""Which modules the objects come from that a line of the user's code works with.

A call into an extension leaves no Python frame, so a stack does not say whose code ran.
"""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.user_code import Line, namespace, parsed

_ITERATIONS, _SECONDS = 100, 0.2
_MISSING = object()


def modules_on_lines(lines: Iterable[Line], loop: ExplainedLoop) -> dict[Line, set[str]]:
    """Runs the loop briefly. A line that did not run in that time has no modules."""
    pending = {line: names for line in lines if (names := _dotted_names(line))}
    found: dict[Line, set[str]] = {}
    files = {file for file, _ in pending}

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        line = (frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and line in pending:
            scope = frame.f_globals | dict(frame.f_locals)
            found[line] = {module for name in pending.pop(line) for module in _modules(name, scope)}
        return on_event if line[0] in files and pending else None

    if pending:
        previous = sys.gettrace()
        with loop.host.tracing("your lines"):
            sys.settrace(on_event)
            try:
                loop.round(_ITERATIONS, _SECONDS, 1)
            finally:
                sys.settrace(previous)
    return found


def lines_that_take_its_result(line: Line) -> list[Line]:
    """The lines of the same function that use a name which this line assigns."""
    file, number = line
    scopes = [
        node
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _spans(node, number)
    ]
    scope = scopes[-1] if scopes else parsed(file)
    assigned = {
        node.id
        for node in _nodes_of_statement(line)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    uses = (node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id in assigned)
    return sorted({(file, node.lineno) for node in uses})


def module_of(value: object) -> str | None:
    """The module that defines a value or its type, found without running any of its code."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        name = namespace(value).get("__name__")  # type: ignore[arg-type]
    elif kind is FunctionType or kind.__name__ == "cython_function_or_method":
        name = value.__module__
    elif kind is MethodType or kind is BuiltinFunctionType:
        owner = value.__self__  # type: ignore[attr-defined]
        name = getattr(value, "__module__", None) or module_of(owner)
    else:
        name = vars(type)["__module__"].__get__(value if issubclass(kind, type) else kind)
    return name if isinstance(name, str) else None


def _modules(dotted_name: list[str], scope: dict[str, object]) -> Iterator[str]:
    value = scope.get(dotted_name[0], _MISSING)
    for attribute in dotted_name[1:]:
        yield from filter(None, [module_of(value)])
        value = inspect.getattr_static(value, attribute, _MISSING)
    yield from filter(None, [module_of(value)])


def _dotted_names(line: Line) -> list[list[str]]:
    names = []
    for node in _nodes_of_statement(line):
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.append([node.id, *attributes])
    return names


def _nodes_of_statement(line: Line) -> list[ast.AST]:
    """Of a `with`, a loop or an `if`, only those of its header."""
    file, number = line
    statements = [
        n for n in ast.walk(parsed(file)) if isinstance(n, ast.stmt) and _spans(n, number)
    ]
    parts = ast.iter_child_nodes(statements[-1]) if statements else iter(())
    own = (part for part in parts if isinstance(part, ast.expr | ast.withitem))
    return [node for part in own for node in ast.walk(part)]


def _spans(node: ast.stmt, number: int) -> bool:
    return node.lineno <= number <= (node.end_lineno or node.lineno)
