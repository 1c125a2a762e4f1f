"""Reading a job's heap in a copy of its process, so that the job does not wait.

The copy is made with the `clone` system call, and not with `os.fork`. So no fork handler of the
job or of its libraries runs, the job gets no SIGCHLD, and `os.wait` never returns the copy. The
copy keeps no descriptor, collects no garbage and runs no code of the job's.
"""

import _tracemalloc
import contextlib
import ctypes
import functools
import gc
import mmap
import os
import platform
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from memwatch.channel import decode_line, encode_line
from memwatch.explain.allocations import TracerUnavailable
from memwatch.probes.limits import available_memory
from memwatch.probes.process import own_processes

_CLONE = {"x86_64": 56, "aarch64": 220}.get(platform.machine()) if sys.platform == "linux" else None
_CLOSE_RANGE, _PR_SET_PDEATHSIG, _WAIT_FOR_CLONES, _MAP_NORESERVE = 436, 1, 0x40000000, 0x4000
_SWITCH_SECONDS, _LONGEST_SWITCH_SECONDS = 0.1, 3.0
_STUCK_SECONDS = 3.0
_POLL_MICROSECONDS = 10_000
_LEAST_RESULT_BYTES, _RESULT_BYTES_PER_OBJECT = 256 << 20, 64
_COPY_BYTES_PER_OBJECT = 100
"""At least this much goes to the pages that a walk copies, and to its own tables."""


def why_no_copy(spare_bytes: float) -> str | None:
    """Why the process should not be copied, if it should not."""
    if _CLONE is None or ctypes.sizeof(ctypes.c_void_p) < 8:
        return "memwatch cannot copy a process on this system"
    if b"/dev/infiniband/" in Path("/proc/self/maps").read_bytes():
        return "a process that uses RDMA is not safe to fork"
    if available_memory() < spare_bytes + _COPY_BYTES_PER_OBJECT * sys.getallocatedblocks():
        return "too little memory was left for a copy of the process"
    return None


@functools.cache
def _c_library() -> ctypes.PyDLL:
    # These calls keep the GIL. In the copy, no other thread exists to take it and give it back.
    library = ctypes.PyDLL(None, use_errno=True)
    library.mmap.restype = ctypes.c_ssize_t
    library.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
    library.munmap.argtypes = [ctypes.c_size_t] * 2
    library.mprotect.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int]
    library.syscall.argtypes = [ctypes.c_long] * 6
    return library


class ProcessCopy:
    """Calls a function in a copy. This process and later copies can read what it returned."""

    _switch_seconds = _SWITCH_SECONDS
    """It grows to outlast the making of a copy, which is slow for a large process."""

    def __init__(self, reader: Callable[[], object], kind: Any, *, keeps_tracing: bool) -> None:
        self._kind, self._library, self._parent = kind, _c_library(), os.getpid()
        self._size = max(_LEAST_RESULT_BYTES, _RESULT_BYTES_PER_OBJECT * sys.getallocatedblocks())
        # It is read-only here, so the probe for anonymous mappings does not count it.
        flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        self._address = self._library.mmap(0, self._size, mmap.PROT_READ, flags, -1, 0)
        self.may_be_stuck = False
        """Whether another thread may have asked for the GIL while the copy was made."""
        self._pid = -1 if self._address == -1 else self._clone()
        if self._pid == 0:
            self._serve(reader, keeps_tracing)
        if self._pid < 0:
            cause = os.strerror(ctypes.get_errno())
            self.close()
            raise TracerUnavailable(f"the process could not be copied: {cause}")
        own_processes.add(self._pid)
        self._progress: tuple[object, float] = (None, time.monotonic())
        with contextlib.suppress(OSError):  # if memory runs out, the kernel should end the copy
            Path(f"/proc/{self._pid}/oom_score_adj").write_text("1000")

    @property
    def is_done(self) -> bool:
        return self._length.value != 0

    @property
    def is_in_the_job(self) -> bool:
        """Whether the caller is the job's own process, and not a later copy of it."""
        return os.getpid() == self._parent

    def value(self) -> Any:
        """In a later copy, this waits. If the wait is in vain, the job's process ends them all."""
        while not (self.is_done or self.is_in_the_job):
            self._library.usleep(_POLL_MICROSECONDS)
        length = self._length.value
        content = ctypes.string_at(self._address + ctypes.sizeof(self._length), abs(length))
        if length < 0:
            raise TracerUnavailable(decode_line(content, str))
        return decode_line(content, self._kind)

    def check(self) -> None:
        """Raises TracerUnavailable if the copy will never finish."""
        if self._pid > 0 and os.waitpid(self._pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]:
            self._forget()
        if self.is_done:
            return
        if self._pid < 0:
            raise TracerUnavailable("the copy of the process ended without an answer")
        # A lock that another thread held at the moment of the copy is never released in it.
        process, now = psutil.Process(self._pid), time.monotonic()
        switches = process.num_ctx_switches()
        if switches != self._progress[0] or process.status() != psutil.STATUS_SLEEPING:
            self._progress = switches, now
        elif now - self._progress[1] > _STUCK_SECONDS:
            self._progress = switches, now
            if not process.children():
                raise TracerUnavailable("the copy of the process was stuck on a lock")

    def close(self) -> None:
        if self._pid > 0:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, _WAIT_FOR_CLONES)
            self._forget()
        if self._address != -1:
            self._library.munmap(self._address, self._size)
            self._address = -1

    @property
    def _length(self) -> ctypes.c_int64:
        """0 until the copy has answered, and negative if its answer is an error message."""
        return ctypes.c_int64.from_address(self._address)

    def _forget(self) -> None:
        own_processes.discard(self._pid)
        self._pid = -1

    def _clone(self) -> int:
        # If a waiting thread had asked for the GIL, the copy would try to hand it over for ever.
        # After this sleep, every thread waits for the longer interval before it asks.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(self._switch_seconds)
        try:
            time.sleep(0.001)
            started = time.monotonic()
            pid = int(self._library.syscall(_CLONE, 0, 0, 0, 0, 0))
            seconds = time.monotonic() - started
            self.may_be_stuck = seconds >= self._switch_seconds
            longer = min(_LONGEST_SWITCH_SECONDS, 3 * seconds)
            ProcessCopy._switch_seconds = max(self._switch_seconds, longer)
            return pid
        finally:
            # Python cuts the value off at whole microseconds.
            sys.setswitchinterval(interval + 1e-7)

    def _serve(self, reader: Callable[[], object], keeps_tracing: bool) -> NoReturn:
        try:
            gc.disable()
            self._library.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            # A job may terminate all its children and wait for them. The handler is not ours.
            self._library.signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_DFL))
            self._library.sigrelse(signal.SIGTERM)
            if self._library.syscall(_CLOSE_RANGE, 0, 0xFFFFFFFF, 0, 0, 0):  # before Linux 5.9
                for name in os.listdir("/proc/self/fd"):
                    self._library.close(int(name))
            if not keeps_tracing:  # the job's own tracing would make a walk fifty times slower
                _tracemalloc.stop()
            try:
                self._answer(encode_line(reader()), 1)
            except Exception as error:
                name = "" if isinstance(error, TracerUnavailable) else f"{type(error).__name__}: "
                self._answer(encode_line(f"{name}{error}"), -1)
        finally:
            os._exit(0)

    def _answer(self, content: bytes, sign: int) -> None:
        header = ctypes.sizeof(self._length)
        if header + len(content) > self._size:
            raise TracerUnavailable("the findings were too large to pass on")
        self._library.mprotect(self._address, self._size, mmap.PROT_READ | mmap.PROT_WRITE)
        (ctypes.c_char * len(content)).from_address(self._address + header).raw = content
        self._length.value = sign * len(content)
