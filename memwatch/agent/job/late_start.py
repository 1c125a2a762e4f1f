"""Loading the agent into a new interpreter, but only once that has shown itself to be worth it.

Importing the agent takes ten times as long as starting Python, and most processes end before there
is anything to judge. So it is loaded when the process has lived for a second, or when it imports a
framework or a server. Until then, this file uses only what Python has already loaded, or has
compiled in.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import itertools
import os
import sys
import time
from _collections import deque  # type: ignore[import-not-found]
from _frozen_importlib import BuiltinImporter, FrozenImporter, ModuleSpec
from _frozen_importlib_external import PathFinder, SourceFileLoader
from _functools import partial  # type: ignore[import-not-found]
from _operator import call

TYPE_CHECKING = False  # importing `typing` takes several milliseconds
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from memwatch.agent.job.imports import ImportHook

SETUP_VARIABLE = "MEMWATCH_JOB"
"""It names a file with lines for the triggers, helpers, daemons, setup and search path."""

_DELAY_SECONDS, _RETRY_SECONDS = 1.0, 0.25
_LIBRARIES = ("psutil", "msgspec", "memray", "memwatch")
_OUR_HELPERS = ("memwatch.agent.", "memwatch.explain.")
_MONKEY_PATCHERS = ("gevent", "eventlet")
"""They replace threads and sockets, so the agent has to come before them."""


def prepare() -> None:
    with open(os.environ[SETUP_VARIABLE], "rb") as file:
        triggers, helpers, daemons, setup, *search_path = os.fsdecode(file.read()).split("\n")
    is_daemon = any(word.endswith(tuple(daemons.split())) for word in sys.orig_argv[:3])
    if not (is_daemon or is_helper(sys.orig_argv, helpers.split())):
        LateStart({*triggers.split(), *_MONKEY_PATCHERS}, setup, search_path).install()


def is_helper(command: list[str], helpers: "Sequence[str]") -> bool:
    """Whether memwatch itself runs this command, or it is one of an engine's trivial helpers."""
    code = [after for flag, after in itertools.pairwise(command) if flag in ("-c", "-m")]
    return any(name in word for word in code[:1] for name in (*_OUR_HELPERS, *helpers))


class LateStart:
    """A finder for `sys.meta_path`, which also finds the agent's modules while they load."""

    def __init__(self, triggers: set[str], setup: str, search_path: list[str]) -> None:
        self._triggers, self._setup, self._agent_path = triggers, setup, search_path
        self._own_path = list(sys.path)
        self._loading_thread: int | None = None
        self._is_waiting = True
        self._born = time.monotonic()
        self._is_forked = False
        self._wakes_at = 0.0
        self._threads = _load_quiet_threads()
        self._forks = {
            name: self._threads.quiet_fork(getattr(os, name), self._count_sleepers)
            for name in self._threads.FORK_FUNCTIONS
        }

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        vars(os).update(self._forks)
        os.register_at_fork(after_in_child=self._after_fork)
        self._load_after(_DELAY_SECONDS)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if path is None and self._loading_thread == _thread.get_ident():
            return self._find_for_agent(name)
        if self._is_waiting and name in self._triggers:
            hook = self._load()
            return hook.find_spec(name, path, target) if hook else None
        return None

    def __bool__(self) -> bool:
        """Python calls this on the main thread, between two bytecodes. 0 reports success."""
        caller = sys._getframe().f_back
        if self._is_waiting and caller:  # without a caller, Python is shutting down
            if "importlib" in caller.f_code.co_filename or _is_importing_what_we_need():
                self._load_after(_RETRY_SECONDS)
            else:
                self._load()
        return False

    def _after_fork(self) -> None:
        if self._is_waiting:
            self._born, self._is_forked = time.monotonic(), True
            self._load_after(_DELAY_SECONDS)

    def _load_after(self, seconds: float) -> None:
        """The thread runs only built-in calls, so no finalizer of the job can run on it."""
        try:
            steps = (partial(time.sleep, seconds), _pending_call(self))
            self._wakes_at = time.monotonic() + seconds
            self._threads.start_thread(deque(maxlen=0).extend, map(call, steps))
        except (ImportError, OSError, RuntimeError):
            pass  # a trigger can still load the agent

    def _count_sleepers(self) -> int:
        return int(time.monotonic() < self._wakes_at)

    def _load(self) -> "ImportHook | None":
        self._is_waiting, self._loading_thread = False, _thread.get_ident()
        before = set(sys.modules)
        for name, ours in self._forks.items():
            if getattr(os, name) is ours:  # the agent brings its own
                setattr(os, name, ours.__wrapped__)
        # An exception from a signal handler of the job's must not be taken for one of ours.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            from memwatch.agent.job.main import start_late

            added = [os.path.abspath(f) for f in sys.path if f not in self._own_path]
            return start_late(self._setup, self._born, self._is_forked, added, before)
        except Exception:  # the process is then watched from outside
            for name in sys.modules.keys() - before:
                if name.partition(".")[0] in _LIBRARIES:
                    del sys.modules[name]
            return None
        finally:
            self._loading_thread = None
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _find_for_agent(self, name: str) -> ModuleSpec | None:
        """Our memwatch wins over an installed one, and the environment's libraries win over ours.

        Files beside the job's script are never taken.
        """
        if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return None
        if name == "memwatch":
            package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
            return PathFinder.find_spec(name, [os.path.dirname(package)])
        ours = [] if name in sys.stdlib_module_names else self._agent_path
        return PathFinder.find_spec(name, [*self._own_path, *ours])


def _load_quiet_threads() -> "Any":
    """It is not imported, because that would import the package `memwatch` too."""
    module = type(sys)("memwatch.agent.quiet_threads")
    path = os.path.join(os.path.dirname(os.path.dirname(__file__)), "quiet_threads.py")
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module


def _pending_call(target: object) -> "Callable[[], object]":
    """A built-in call that has the main thread test the truth of `target`."""
    import _ctypes  # `ctypes` itself takes several milliseconds to import

    api = vars(_ctypes)
    pointer = type(api["_SimpleCData"])("Pointer", (api["_SimpleCData"],), {"_type_": "P"})
    library = api["dlopen"](None)
    add, is_true = (api["dlsym"](library, f) for f in ("Py_AddPendingCall", "PyObject_IsTrue"))
    arguments = pointer(is_true), pointer(id(target))
    return partial(api["call_function"], add, arguments)  # type: ignore[no-any-return]


def _is_importing_what_we_need() -> bool:
    """The agent would get a module that is only half initialized."""
    frame = sys._getframe().f_back
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_needed = package in sys.stdlib_module_names or package in _LIBRARIES
        if is_needed and frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
