"""What Linux says about a process, and psutil does not."""

import contextlib
import os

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


def seconds_waited_for_a_core() -> float:
    """By all of this process's threads together. It is 0 where the system does not say."""
    nanoseconds = 0
    with contextlib.suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            nanoseconds += sum(map(int, _read(f"/proc/self/task/{thread}/schedstat").split()[1:2]))
    return nanoseconds / 1e9


def has_no_children(pid: int) -> bool:
    """It is False where the system does not say."""
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as children:
                if children.read(1):
                    return False
    except OSError:
        return False
    return True


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _fields(pid: int) -> dict[int, bytes]:
    after_the_name = _read(f"/proc/{pid}/stat").rpartition(b")")[2]
    return dict(enumerate(after_the_name.split(), _STATE))
