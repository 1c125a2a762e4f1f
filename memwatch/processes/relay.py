"""Passing signals on to the job, each exactly once.

Ctrl-C and a scheduler's SIGTERM reach the whole process group, so the job has them already;
`kill PID` reaches only us. Nothing in a signal tells the two apart. So a third process in the
group, the witness, says whether it got the signal too.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_WITNESS = """
import os, signal, time
while asked := os.read(0, 1):
    time.sleep(0.05)
    seen = asked[0] in signal.sigpending() and signal.sigwait(asked)
    os.write(1, bytes([seen]))
"""


class Relay:
    def __init__(self) -> None:
        self.job: subprocess.Popen[bytes] | None = None
        self._before_the_job: list[int] = []
        self._waiting: list[int] = []
        self._turn = threading.Lock()
        # One that was ignored, as under nohup, stays ignored in the job too.
        numbers = (getattr(signal, name) for name in _RELAYED)
        self._numbers = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]

    @contextlib.contextmanager
    def relaying(self) -> Iterator[None]:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)  # the witness inherits it
        self._witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        handlers = {number: signal.signal(number, self._on_signal) for number in self._numbers}
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            with self._witness:
                yield
                self._witness.kill()  # Python's own way out takes longer
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def adopt(self, job: subprocess.Popen[bytes]) -> None:
        self.job = job
        for number in self._before_the_job:
            job.send_signal(number)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.job is None:
            self._before_the_job.append(number)
            return
        self._waiting.append(number)
        # A second signal can interrupt this handler, and would then read the answer meant for it.
        while self._waiting and self._turn.acquire(blocking=False):
            try:
                while self._waiting:
                    self._pass_on(self._waiting.pop(0), self.job)
            finally:
                self._turn.release()

    def _pass_on(self, number: int, job: subprocess.Popen[bytes]) -> None:
        if job.returncode is None and not self._reached_the_job(number, job.pid):
            with contextlib.suppress(OSError):
                os.kill(job.pid, number)

    def _reached_the_job(self, number: int, pid: int) -> bool:
        assert self._witness.stdin and self._witness.stdout
        try:
            self._witness.stdin.write(bytes([number]))
            seen = self._witness.stdout.read(1) == bytes([number])
            return seen and os.getpgid(pid) == os.getpgrp()
        except (OSError, ValueError):
            return False
