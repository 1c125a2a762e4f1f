"""The folders from which a running process can import the agent."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import psutil

from memwatch.errors import MemwatchError
from memwatch.module_command import module_command
from memwatch.processes.interpreter import find_interpreter
from memwatch.processes.running import RunningProcess


def agent_path(running: RunningProcess) -> list[str]:
    python, user = _interpreter(running.process), running.process.uids().effective
    if user == os.geteuid():
        return _path_for(python)
    return _path_as_user(running, python, user)


def _interpreter(process: psutil.Process) -> str:
    """As it was started, if that is known: the kernel's path leads out of a virtual environment."""
    program = process.exe()
    with contextlib.suppress(psutil.Error, OSError, IndexError):
        typed = process.cmdline()[0]
        if os.sep in typed:
            typed = os.path.join(process.cwd(), typed)
        found = shutil.which(typed, path=process.environ().get("PATH"))
        if found and os.path.samefile(found, program):
            return found
    return program


def _path_for(python: str) -> list[str]:
    # Our own libraries fit every environment of our own interpreter, so nothing has to be fetched.
    is_ours = os.path.samefile(python, sys.executable)
    try:
        return find_interpreter(None if is_ours else python).agent_path()
    except MemwatchError as error:
        raise MemwatchError(str(error).removeprefix("--python: ")) from None


def _path_as_user(running: RunningProcess, python: str, user: int) -> list[str]:
    """Root must not run another user's interpreter, and that user cannot read root's cache."""
    import pwd

    environment = {
        k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "PATH", "PIP_", "UV_"))
    }
    with contextlib.suppress(KeyError):
        environment["HOME"] = pwd.getpwuid(user).pw_dir
    try:
        done = subprocess.run(
            [*module_command(__name__), python],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env=environment,
            user=user,
            group=running.process.gids().effective,
            extra_groups=[],
        )
        if not done.returncode:
            return list(json.loads(done.stdout.splitlines()[-1]))
        cause = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
    except OSError as error:
        cause = f"{sys.executable}: {error.strerror}"
    raise MemwatchError(
        f"the owner of {running.name} cannot run this memwatch ({cause}); "
        "install it where that user can read it"
    )


if __name__ == "__main__":
    try:
        print(json.dumps(_path_for(sys.argv[1])))
    except MemwatchError as refusal:
        sys.exit(str(refusal))
