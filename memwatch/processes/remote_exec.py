"""Running Python source in a process that memwatch did not start, by way of `sys.remote_exec`.

Python 3.14 runs the source on the main thread, when that next runs Python code. That may be long
after memwatch has given up, and a script that is missing then is reported on the job's standard
error. So the script stays until it has run, and removes itself. A second file is the permission
to go on: whoever removes that first, the script or memwatch, decides.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from memwatch import clock
from memwatch.processes.running import RunningProcess

OLDEST_PYTHON = (3, 14)
_POLL_SECONDS, _ASKING_SECONDS = 0.05, 30.0
_ASK = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
_SCRIPT = """\
import posix
try:
    posix.unlink({script!a})
    posix.unlink({permission!a})
    is_wanted = True
except OSError:
    is_wanted = False
try:
    posix.rmdir({folder!a})
except OSError:
    pass
if is_wanted:
    exec({source!a}, {{}})
"""


def run_on_main_thread(running: RunningProcess, source: str, seconds: float) -> str | None:
    """Returns None once the source has begun to run. Otherwise it never will, and this says why."""
    folder = Path(tempfile.mkdtemp(prefix="memwatch-"))
    script, permission = folder / "attach.py", folder / "permission"
    names = {"script": str(script), "permission": str(permission), "folder": str(folder)}
    script.write_text(_SCRIPT.format(source=source, **names))
    permission.touch()
    if (owner := running.process.uids().effective) != os.geteuid():
        for path in (script, folder):
            os.chown(path, owner, -1)
    refusal = None
    try:
        refusal = _ask(running, script)
        deadline = clock.now() + (0 if refusal else seconds)
        while permission.exists() and running.is_alive() and clock.now() < deadline:
            clock.sleep(_POLL_SECONDS)
    finally:
        has_begun = True
        with contextlib.suppress(FileNotFoundError):
            permission.unlink()
            has_begun = False
        if refusal or not running.is_alive():
            shutil.rmtree(folder, ignore_errors=True)
    return None if has_begun else refusal or f"its main thread ran no Python code in {seconds:g} s"


def _ask(running: RunningProcess, script: Path) -> str | None:
    """Only the same release of Python can ask. Root must not run another user's interpreter."""
    process = running.process
    owner, is_other = process.uids().effective, process.uids().effective != os.geteuid()
    done = subprocess.run(
        [process.exe(), "-I", "-S", "-c", _ASK, str(running.pid), script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_ASKING_SECONDS,
        cwd="/",
        env={} if is_other else None,
        user=owner if is_other else None,
        group=process.gids().effective if is_other else None,
        extra_groups=[] if is_other else None,
    )
    if not done.returncode:
        return None
    return (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1][:200]
