"""Which modules a target will import, read from its source without running it.

It lets the workers of a framework's users share one import of that framework. A wrong answer
costs only time, because a worker can still import a framework itself.
"""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from memwatch.model.targets import Attribute, Builtin, Registered, Snippet, Target, is_file

_MOST_FILES = 200


def imported_packages(target: Target) -> set[str]:
    """The top-level packages that it imports without any condition."""
    match target:
        case Snippet():
            return _in_sources([target.setup, target.name], "", Path())
        case Attribute() | Registered():
            function = target.attribute if isinstance(target, Attribute) else target.function
            if not is_file(target.source):
                return _in_sources([f"import {target.source}"], function, Path())
            path = Path(target.source)
            return _in_sources([_content(path)], function, path.parent)
        case Builtin() if (group := target.name.partition(".")[0]) in ("torch", "jax"):
            return {group}
    return {"tensorflow"}  # the other built-in scenarios and model files


def _in_sources(pending: list[str | bytes], function: str, folder: Path) -> set[str]:
    """Follows imports into the user's own modules, beside the file or in the current folder."""
    modules: set[str] = set()
    while pending and len(modules) < _MOST_FILES:
        for module in set(_imports(pending.pop(), function)) - modules:
            modules.add(module)
            stems = {home / module.replace(".", os.sep) for home in (folder, Path())}
            files = (file for s in stems for file in (s.with_suffix(".py"), s / "__init__.py"))
            pending += filter(None, map(_content, files))
    return {module.partition(".")[0] for module in modules}


def _imports(source: str | bytes, function: str) -> Iterator[str]:
    """The imports at the top level of a module, and at the top level of that function."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return  # the worker reports it
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name) if name == function:
                statements += statement.body
            case ast.Import():
                yield from (alias.name for alias in statement.names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
                yield from (f"{module}.{alias.name}" for alias in statement.names)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
