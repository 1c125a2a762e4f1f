"""What Linux says about another process, and psutil does not."""

import os
from pathlib import Path

# These are the numbers that proc(5) gives the fields of /proc/PID/stat.
_STATE, _EXIT_SIGNAL, _EXIT_STATUS = 3, 38, 52


def exit_code_of_zombie(pid: int) -> int | None:
    """Of a process that has failed, and that its parent has not waited for yet."""
    fields = _fields(pid)
    status = int(fields.get(_EXIT_STATUS, 0)) if fields.get(_STATE) not in (b"t", b"T") else 0
    return os.waitstatus_to_exitcode(status) if status else None


def is_silent_clone(pid: int) -> bool:
    """Whether its parent gets no signal when it ends. No `fork` makes such a process."""
    return _fields(pid).get(_EXIT_SIGNAL) == b"0"


def _fields(pid: int) -> dict[int, bytes]:
    try:
        after_the_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return {}
    return dict(enumerate(after_the_name.split(), _STATE))
