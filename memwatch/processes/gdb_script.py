"""gdb runs this file, to start a thread in a Python process. It cannot import memwatch.

The request comes in the environment, and the answer is one line of the output.
"""

import errno
import json
import mmap
import os
import re
import signal
import struct
import time
from typing import Any

import gdb  # type: ignore[import-not-found, import-untyped, unused-ignore]

_SETTINGS = (
    "set confirm off",
    "set language c",
    "set auto-solib-add off",
    "set print thread-events off",
    "set unwindonsignal on",
    # The job gets every signal, and none of them interrupts a call of ours.
    "handle all nostop noprint pass",
    "handle SIGINT nostop noprint pass",
)
_LIBRARIES = r"libpython\|libc\.so\|libc-\|libpthread\|ld-musl"
_OLDEST_PYTHON = 0x030B0000
_PATIENCE_SECONDS, _RETRY_SECONDS = 10.0, 0.05

_ALLOCATOR_OR_LOADER = re.compile(r"lib\w*alloc|ld-(?!musl)")
_C_LIBRARY = re.compile(r"libc[.-]|libpthread|ld-musl|libgcc_s|libunwind|\[vdso\]")
"""With the code that it calls while it holds a lock."""
_FUTEX, _FUTEX_COMMAND, _FUTEX_WAIT_BITSET = 202, 0x7F, 9
_RESTARTS = (-512, -513, -514, -516)
"""The kernel's results for a system call that was waiting, and that it will start again."""
_RESTART_DESPITE_A_HANDLER = -513


class _Refusal(Exception):
    """Its text is a key of the messages in debugger.py."""


def _main(request: Any) -> None:
    for setting in _SETTINGS:
        _run(setting)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            _run(f"attach {request['pid']}")
        except gdb.error as error:
            raise _Refusal("permission") if "ptrace" in str(error) else error from None
        try:
            threads = gdb.selected_inferior().threads()
            next(thread for thread in threads if thread.ptid[1] == request["pid"]).switch()
            if _is_safe_moment(request["pid"]):
                _start_thread(request)
                return
        finally:
            _run("detach")
        time.sleep(_RETRY_SECONDS)
    raise _Refusal("moment")


def _is_safe_moment(pid: int) -> bool:
    """Whether the main thread can call `pthread_create`, which takes locks and allocates."""
    file = _file_at(pid, _value("$pc"))
    if _ALLOCATOR_OR_LOADER.match(file):
        return False
    if _is_waiting():
        # The C library waits for its internal locks with another futex command than this one.
        is_futex = _value("$orig_rax") == _FUTEX and _C_LIBRARY.match(file)
        return not is_futex or _value("$rsi") & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET
    # A signal is blocked while its handler runs, and the handler may have interrupted anything.
    may_be_in_handler = _signals(pid, "SigBlk") & _signals(pid, "SigCgt")
    return not (may_be_in_handler or _C_LIBRARY.match(file))


def _is_waiting() -> bool:
    return _value("$orig_rax") >= 0 and _value("$rax") in (*_RESTARTS, -errno.EINTR)


def _file_at(pid: int, address: int) -> str:
    with open(f"/proc/{pid}/maps", errors="replace") as maps:
        for line in maps:
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if start <= address < end:
                return os.path.basename(line.split(None, 5)[-1])
    return ""


def _start_thread(request: Any) -> None:
    _run(f"sharedlibrary {_LIBRARIES}")
    try:
        version = _value("*(unsigned long *) &Py_Version")
        table = [_value(f"&{name}") for name in request["functions"]]
    except gdb.error:
        raise _Refusal("version") from None
    if version < _OLDEST_PYTHON:
        raise _Refusal("version")
    _check_that_registers_can_be_restored()
    content, process = bytes.fromhex(request["content"]), gdb.selected_inferior()
    was_waiting = _is_waiting() and _value("$rax") != _RESTART_DESPITE_A_HANDLER
    calls = _Calls(request["pid"])
    try:
        writable, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        image = calls.call("mmap", 0, len(content), writable, private, -1, 0)
        if image == -1:
            raise _Refusal("thread")
        process.write_memory(image, content)
        process.write_memory(image + request["table"], struct.pack(f"<{len(table)}Q", *table))
        executable = mmap.PROT_READ | mmap.PROT_EXEC
        if calls.fails("mprotect", image, request["table"], executable) or calls.fails(
            "pthread_create", image + request["thread_id"], 0, image, image
        ):
            calls.call("munmap", image, len(content))
            raise _Refusal("thread")
    finally:
        calls.restore_errno()
        # Such a signal would have ended the wait, and only then does Python run its handler.
        if was_waiting and calls.had_a_signal():
            _run(f"set var $rax = {-errno.EINTR}")


def _check_that_registers_can_be_restored() -> None:
    """An old gdb cannot write a new processor's registers, and would fail within a call."""
    low = _value("$xmm0.v2_int64[0]")
    try:
        _run(f"set var $xmm0.v2_int64[0] = {low ^ 1}")
    except gdb.error:
        raise _Refusal("registers") from None
    _run(f"set var $xmm0.v2_int64[0] = {low}")


class _Calls:
    """Calls of C functions on the job's main thread. The job's other threads run meanwhile."""

    def __init__(self, pid: int) -> None:
        # The catchpoint only counts, and never stops. SIGTRAP is how each call ends.
        if handled := _signals(pid, "SigCgt") - {"SIGTRAP"}:
            _run(f"catch signal {' '.join(handled)}")
            _run(f"ignore $bpnum {1 << 30}")
        self._errno_address = self.call("__errno_location")
        self._errno = _value(f"*(int *) {self._errno_address}")

    def call(self, function: str, *arguments: int) -> int:
        kinds = ", ".join(["long"] * len(arguments)) or "void"
        call = f"((long (*)({kinds})) &{function})({', '.join(map(str, arguments))})"
        return _value(call)

    def fails(self, function: str, *arguments: int) -> bool:
        """For a function that returns an `int`, which is 0 on success."""
        return self.call(function, *arguments) & 0xFFFFFFFF != 0

    def had_a_signal(self) -> bool:
        """Whether a signal for which the job has a handler arrived during the calls."""
        return "already hit" in _run("info breakpoints")

    def restore_errno(self) -> None:
        _run(f"set var *(int *) {self._errno_address} = {self._errno}")


def _signals(pid: int, field: str) -> "set[str]":
    """The names of the signals that the main thread blocks ("SigBlk") or handles ("SigCgt")."""
    with open(f"/proc/{pid}/status", errors="replace") as status:
        mask = next(int(line.split()[1], 16) for line in status if line.startswith(field))
    return {s.name for s in signal.Signals if s < signal.SIGRTMIN and mask >> (s - 1) & 1}


def _run(command: str) -> str:
    return str(gdb.execute(command, to_string=True))


def _value(expression: str) -> int:
    return int(gdb.parse_and_eval(f"(long) ({expression})"))


if __name__ == "__main__":
    try:
        _main(json.loads(os.environ["MEMWATCH_REQUEST"]))
        print("\nmemwatch-answer:started")
    except _Refusal as refusal:
        print(f"\nmemwatch-answer:{refusal}")
