"""Starting a job as its user would, and saying how it ended."""

import contextlib
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from memwatch.errors import MemwatchError
from memwatch.model import Failure
from memwatch.probes.limits import out_of_memory_kills
from memwatch.processes.exits import failure_from_exit
from memwatch.processes.relay import Relay


class JobProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None) -> None:
        self._kills_before = out_of_memory_kills()
        try:
            self.process = subprocess.Popen(command, close_fds=False, env=environment)
        except OSError as error:
            raise MemwatchError(f"cannot run {command[0]}: {error.strerror}; check it") from None

    def runs_after(self, seconds: float) -> bool:
        """Waits that long for it to end, and returns whether it is still running."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is None

    def ending(self, raised: Failure | None) -> tuple[int, Failure | None]:
        """Waits for its exit code, as a shell gives it. `raised` is its uncaught exception."""
        code = self.process.wait()
        failure = failure_from_exit(code, "") if code else None
        if code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before:
            failure = Failure("memory", "the kernel killed it, because memory had run out")
        elif code > 0 and raised:
            failure = raised
        return 128 - code if code < 0 else code, failure


@contextlib.contextmanager
def running_job(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[JobProcess]:
    """Within this, signals for memwatch go to the job. It is always waited for."""
    relay = Relay()
    with relay.relaying():
        job = JobProcess(command, environment)
        relay.adopt(job.process)
        try:
            yield job
        finally:
            job.process.wait()
