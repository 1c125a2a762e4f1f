"""Whether the agent can be loaded into a process. These checks do not touch the process."""

import os
import re
import sys
from pathlib import Path

import psutil

from memwatch.errors import MemwatchError
from memwatch.processes.running import FROM_OUTSIDE, NO_PERMISSION, RunningProcess

_PYTHON_FILE = re.compile(r"(?:lib)?python(?:(\d)\.(\d+))?")
_C_LIBRARY = re.compile(r"libc[.-]|libpthread|ld-musl")
_OLDEST_PYTHON = (3, 11)


def check_system() -> None:
    if sys.platform != "linux":
        raise MemwatchError(f"--attach works only on Linux; {FROM_OUTSIDE}")


def check_process(running: RunningProcess) -> tuple[int, int]:
    """Returns its release of Python, or the oldest one that will do if no file name tells."""
    name, folder = running.name, Path(f"/proc/{running.pid}")
    if not running.is_alive():
        raise MemwatchError(f"{name} has ended; check the id with `ps`")
    try:
        status = (folder / "status").read_text(errors="replace")
        maps = (folder / "maps").read_text(errors="replace")
        program = os.path.basename(os.readlink(folder / "exe"))
    except PermissionError:
        raise MemwatchError(NO_PERMISSION.format(pid=running.pid)) from None
    except OSError as error:
        raise MemwatchError(f"cannot read {name}: {error.strerror}; {FROM_OUTSIDE}") from None
    fields = dict(re.findall(r"^(\w+):\s+(\S+)", status, re.MULTILINE))
    libraries = {os.path.basename(line.split(None, 5)[-1]) for line in maps.splitlines()}
    release = _check_python(
        name, program, {file for file in libraries if file.startswith("libpython")}
    )
    # gdb would read the addresses of functions from the new file.
    needed = (f for f in libraries if _PYTHON_FILE.match(f) or _C_LIBRARY.match(f))
    if replaced := next((file for file in needed if file.endswith(" (deleted)")), None):
        file = replaced.removesuffix(" (deleted)")
        raise MemwatchError(f"{file} has changed on disk since {name} started; {FROM_OUTSIDE}")
    if int(fields["Tgid"]) != running.pid:
        raise MemwatchError(f"{running.pid} is a thread; give its process, {fields['Tgid']}")
    if tracer := int(fields["TracerPid"]):
        raise MemwatchError(f"{name} is being traced by process {tracer}; detach that one first")
    if running.process.status() == psutil.STATUS_STOPPED:
        raise MemwatchError(f"{name} is stopped; continue it with `kill -CONT {running.pid}`")
    return release


def check_reachable(running: RunningProcess, address: str) -> None:
    if not os.path.exists(f"/proc/{running.pid}/root{address}"):
        raise MemwatchError(
            f"{running.name} cannot see {os.path.dirname(os.path.dirname(address))}; "
            "run memwatch in its container, or set TMPDIR to a folder that it can see"
        )


def _check_python(name: str, program: str, libraries: set[str]) -> tuple[int, int]:
    if not program.startswith("python"):
        what = "embeds Python, but is not a Python interpreter" if libraries else "is not Python"
        raise MemwatchError(f"{name} {what}; {FROM_OUTSIDE}")
    matches = map(_PYTHON_FILE.match, (program, *libraries))
    releases = [(int(match[1]), int(match[2])) for match in matches if match and match[1]]
    major, minor = min(releases, default=_OLDEST_PYTHON)
    if (major, minor) < _OLDEST_PYTHON:
        raise MemwatchError(
            f"{name} runs Python {major}.{minor}, and the agent needs 3.11 or newer; {FROM_OUTSIDE}"
        )
    return major, minor
