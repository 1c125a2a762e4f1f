"""The files of functions that were pickled by value.

cloudpickle replaces the file name in their code, and keeps their line numbers and `__file__`.
"""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from memwatch.hook_registry import Hooks

UNNAMED_FILE = "<dynamic-code>"
_MOST_FUNCTIONS = 1000
_last_lines: dict[tuple[str, int], int] = {}
"""For the file and the first line of each function that this process has unpickled."""


def follow_unpickling(hooks: Hooks) -> None:
    def make(original: Callable[..., Any], code: CodeType, names: Any, *rest: Any) -> Any:
        key = names.get("__file__"), code.co_firstlineno
        is_new = key not in _last_lines and len(_last_lines) < _MOST_FUNCTIONS
        if is_new and key[0] and code.co_filename == UNNAMED_FILE:
            _last_lines[key] = max(line or 0 for *_, line in code.co_lines())
        return original(code, names, *rest)

    if hasattr(module := sys.modules.get("cloudpickle.cloudpickle"), "_make_function") and module:
        hooks.wrap(module, "_make_function", make)


def with_its_file(line: tuple[str, int]) -> tuple[str, int]:
    """The line as it is, unless it is pickled code and only one file can be meant."""
    if line[0] != UNNAMED_FILE:
        return line
    known = list(_last_lines.items())
    files = {file for (file, first), last in known if first <= line[1] <= last}
    return (files.pop(), line[1]) if len(files) == 1 else line
