"""The first code that runs in an attached process. It imports the agent, and starts it.

The text of this file is run on a new thread, with the collector switched off, while the job goes
on. The job's `sys.path` is not changed, and only built-in modules can be used before the import.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import gc
import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_LONGEST_WAIT_SECONDS, _POLL_SECONDS = 30.0, 0.01
_PathFinder: "Any" = sys.modules["_frozen_importlib_external"].PathFinder

is_loading = True
"""The line after the call of `load` clears it. Python lets no other thread run between that and
the moment at which the collector is switched on again."""


class _Finder:
    """Finds modules for this thread alone. The job's own libraries win over ours."""

    def __init__(self, agent_path: list[str]) -> None:
        self._thread, self._agent_path = _thread.get_ident(), agent_path
        self._installed = [entry for entry in sys.path if str(entry).endswith("-packages")]
        self.found: list[str] = []

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if path is not None or _thread.get_ident() != self._thread:
            return None
        is_fixed = name == "memwatch" or name in sys.stdlib_module_names
        # The job's own folder is not searched, because it may have a `queue.py` of its own.
        folders = self._agent_path if is_fixed else [*self._installed, *self._agent_path]
        spec: ModuleSpec | None = _PathFinder.find_spec(name, folders)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self.found.append(name)
        return spec


def load(agent_path: list[str], address: str, setup: str, version: str) -> None:
    try:
        # A child that was forked now would have half-imported modules, and no collector.
        posix.register_at_fork(before=_wait_until_loaded)
        if not isinstance(_thread.start_new_thread, type(len)):
            raise RuntimeError("gevent or eventlet has replaced its threads")
        _import_agent(agent_path, version).attach(setup)
    except BaseException as error:
        _report(address, f"{type(error).__name__}: {error}")


def load_on_a_new_thread(*arguments: "Any") -> None:
    """For `sys.remote_exec`, which runs this file on the main thread. gdb makes such a thread."""
    collects = gc.isenabled()

    def finish() -> None:
        global is_loading
        was_loading, is_loading = is_loading, False
        if was_loading and collects:
            gc.enable()

    def run() -> None:
        try:
            load(*arguments)
        finally:
            finish()

    posix.register_at_fork(after_in_child=finish)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        gc.disable()
        if isinstance(_thread.start_new_thread, type(len)):
            _thread.start_new_thread(run, ())
        else:
            run()  # it only reports that gevent has replaced the threads
    except RuntimeError as error:
        finish()
        _report(arguments[1], str(error))
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _import_agent(agent_path: list[str], version: str) -> "Any":
    finder = _Finder(agent_path)
    # The list is replaced and not changed, because another thread may be going through it.
    finders, first = sys.meta_path, sys.meta_path.index(_PathFinder)
    sys.meta_path = [*finders[:first], finder, *finders[first:]]
    try:
        import threading

        if threading.main_thread().native_id == _thread.get_native_id():
            _correct_main_thread(threading)
        from memwatch.version import __version__

        if __version__ != version:
            raise RuntimeError(f"it has loaded memwatch {__version__}, not {version}")
        from memwatch.agent.job import attached

        attached.import_tracers()
        return attached
    finally:
        finders[:] = [other for other in sys.meta_path if other is not finder]
        sys.meta_path = finders
        _unshadow(finder.found)


def _correct_main_thread(threading: "Any") -> None:
    """`threading` takes the thread that first imports it for the main one."""
    main = threading.main_thread()
    main._native_id = posix.getpid()
    if main.ident != _thread.get_ident():
        return  # since Python 3.13, the rest is right
    del threading._active[main.ident]
    main._ident = list(sys._current_frames())[-1]  # the oldest thread
    main._tstate_lock = _thread.allocate_lock()  # it is held for as long as the thread lives
    main._tstate_lock.acquire()
    threading._active[main.ident] = main


def _unshadow(packages: list[str]) -> None:
    """If the job has a module of its own under a name that we loaded, it must still get its own."""
    for package in packages:
        spec, ours = _PathFinder.find_spec(package), sys.modules.get(package)
        is_other = spec and spec.origin and spec.origin != getattr(ours, "__file__", None)
        if is_other and package != "memwatch":
            for name in list(sys.modules):
                if name.partition(".")[0] == package:
                    del sys.modules[name]


def _wait_until_loaded() -> None:
    deadline = is_loading and time.monotonic() + _LONGEST_WAIT_SECONDS
    while is_loading and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _report(address: str, cause: str) -> None:
    """As a `Noted` event, written by hand, because the import of msgspec may be what failed."""
    text = "".join(c if c.isprintable() and c not in '"\\' else " " for c in cause)
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address)
        connection.sendall(f'{{"event":"noted","text":"{text}"}}\n'.encode(), _socket.MSG_NOSIGNAL)
    except OSError:
        pass  # memwatch has gone
    finally:
        connection.close()
