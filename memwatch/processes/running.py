"""A process that memwatch did not start."""

import contextlib
import time

import psutil

from memwatch.errors import MemwatchError
from memwatch.probes.process import read_process

FROM_OUTSIDE = "leave out --attach to watch it from outside"
NO_PERMISSION = (
    "no permission to trace process {pid}; run memwatch with sudo, "
    "and give a container the SYS_PTRACE capability"
)


class RunningProcess:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self.process = psutil.Process(pid)
            self.name = f"process {pid} ({self.process.name()})"
            self.age = max(0.0, time.time() - self.process.create_time())
            read_process(pid)
        except (psutil.NoSuchProcess, ValueError, OverflowError):
            raise MemwatchError(f"there is no process {pid}; check the id with `ps`") from None
        except psutil.AccessDenied:
            message = f"process {pid} is another user's; run memwatch as that user"
            raise MemwatchError(message) from None

    def is_alive(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False
