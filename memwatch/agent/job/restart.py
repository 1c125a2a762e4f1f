"""Staying in a job that replaces itself with another Python script, through `os.exec`."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from memwatch.agent.job.command import JobSetup, agent_arguments
from memwatch.agent.job.script import Script
from memwatch.hook_registry import Hooks

_PLAIN_FLAGS = {"-u", "-B", "-O", "-OO", "-b", "-bb", "-q", "-s", "-P"}
_FLAGS_WITH_A_VALUE = ("-W", "-X")


def follow_exec(
    setup: JobSetup, search_path: list[str], hooks: Hooks, before_exec: Callable[[], None]
) -> None:
    """Any other program is started as it was asked for, and is then watched from outside."""
    pid = os.getpid()

    def execute(original: Any, /, path: Any, argv: Any, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == pid and (again := _setup_for(path, argv, setup)):
            before_exec()
            argv = [argv[0], *agent_arguments(again, search_path)]
        return original(path, argv, *args, **kwargs)

    for name in ("execv", "execve"):  # the other exec functions call these two
        hooks.wrap(os, name, execute)


def _setup_for(path: Any, argv: Sequence[Any], setup: JobSetup) -> JobSetup | None:
    """None unless the new program is this interpreter, with a script or a module."""
    try:
        # The folder counts too, because it decides the virtual environment.
        ours = os.path.abspath(sys.executable)
        theirs = os.path.abspath(os.fsdecode(path))
        if os.path.dirname(theirs) != os.path.dirname(ours) or not os.path.samefile(theirs, ours):
            return None
        words = list(map(os.fsdecode, argv[1:]))
    except (OSError, TypeError, ValueError):
        return None
    start = 0
    while words[start:] and (
        words[start] in _PLAIN_FLAGS or words[start][:2] in _FLAGS_WITH_A_VALUE
    ):
        start += 2 if words[start] in _FLAGS_WITH_A_VALUE else 1
    match words[start:]:
        case ["-m", module, *arguments]:
            script = Script(module, arguments, is_module=True)
        case [file, *arguments] if os.path.exists(file):
            script = Script(file, arguments)
        case _:
            return None
    return replace(setup, script=script, spool=None, python_flags=tuple(words[:start]))
