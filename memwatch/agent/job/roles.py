"""A short name for what a process is. Processes with the same name are shown together."""

import os
import re
from collections.abc import Sequence

from memwatch.engines import registry as engines

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_FLAGS_WITH_A_VALUE = ("-W", "-X")
_LONGEST_ROLE = 80


def role_of(command: Sequence[str]) -> str:
    """The name of a program, or of the script or module that Python runs."""
    program, words = os.path.basename(command[0]) if command else "process", list(command[1:])
    if not _PYTHON.fullmatch(program):
        return program[:_LONGEST_ROLE]
    while words and words[0].startswith("-") and words[0] not in ("-c", "-m"):
        del words[: 2 if words[0] in _FLAGS_WITH_A_VALUE else 1]
    match words:
        case ["-c" | "-m", code, *_] if role := engines.role(code):
            return role
        case ["-c", _, *_]:
            return f"{program} -c"
        case ["-m", module, *_]:
            return module[:_LONGEST_ROLE]
        case [script, *_]:
            return os.path.basename(script)[:_LONGEST_ROLE]
    return program
