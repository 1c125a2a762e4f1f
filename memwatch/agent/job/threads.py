"""memwatch's own threads in a job. Python's collector never runs on them.

The collector runs on whichever thread happens to allocate, and it calls the job's finalizers
there. So automatic collection is suspended for the moments in which one of these threads is
awake, and the job's next allocation after that starts any collection that is due.

Suspending and resuming are sequences of built-in calls, prepared in advance. Python runs such a
sequence without any bytecode or allocation in between, so no collection can start inside it.
"""

import collections
import contextlib
import functools
import gc
import itertools
import operator
import threading
from _thread import allocate_lock  # gevent replaces the name in its module
from collections.abc import Callable, Iterable, Iterator

from memwatch.agent.quiet_threads import start_thread
from memwatch.hook_registry import Hooks, lasting

_NEVER = 1 << 30
_LONGEST_WAIT_OF_A_FORK = 0.1
_set_threshold, _get_threshold = gc.set_threshold, gc.get_threshold
_run_all = collections.deque[object](maxlen=0).extend


class _CollectorGuard:
    """While it is installed, `gc.get_threshold` and `gc.set_threshold` work as the job expects."""

    def __init__(self) -> None:
        self._awake = allocate_lock()
        self._suspend = functools.partial(_set_threshold, _NEVER)
        # This is a list so that a prepared sequence gets the job's latest thresholds.
        self._resume = [functools.partial(_set_threshold, *_get_threshold())]
        self._hooks = Hooks()
        self.users = 0

    def install(self) -> None:
        self.users += 1
        if self.users == 1:
            self._resume[0] = functools.partial(_set_threshold, *_get_threshold())
            self._hooks.patch(gc, "get_threshold", self.get_threshold)
            self._hooks.patch(gc, "set_threshold", self.set_threshold)

    def uninstall(self) -> None:
        self.users -= 1
        if not self.users:
            self._hooks.remove()

    def get_threshold(self) -> tuple[int, ...]:
        return tuple(self._resume[0].args)

    def set_threshold(self, threshold0: int, /, *others: int) -> None:
        given = tuple(map(operator.index, (threshold0, *others)))
        self._resume[0] = functools.partial(
            _set_threshold, *given, *self.get_threshold()[len(given) :]
        )
        if self._awake.acquire(blocking=False):  # otherwise they apply when our thread sleeps
            try:
                self._resume[0]()
            finally:
                self._awake.release()

    def waking(self) -> Iterator[Callable[[], object]]:
        return iter((self._awake.acquire, self._suspend))

    def falling_asleep(self) -> tuple[Iterator[Callable[[], object]], ...]:
        return iter(self._resume), iter((self._awake.release,))

    def before_fork(self) -> None:
        """A thread that is awake may have a file open, which the child would keep for ever."""
        if self.users and self._awake.acquire(timeout=_LONGEST_WAIT_OF_A_FORK):
            self._awake.release()

    def after_fork(self) -> None:
        """The job's child has none of our threads, and one of them may have been awake."""
        if self.users:
            self._resume[0]()
            self._awake, self.users = allocate_lock(), 1
            self.uninstall()


_guard = _CollectorGuard()
lasting.before_fork(_guard.before_fork)
lasting.in_forked_child(_guard.after_fork)


def _calls(*steps: Iterable[Callable[[], object]]) -> Iterator[object]:
    return map(operator.call, itertools.chain(*map(iter, steps)))


def running_threads() -> int:
    """How many of the process's threads are ours."""
    return _guard.users


def forget_this_thread() -> None:
    """`threading` lists a thread of ours for good, once a library has asked which one it is on."""
    vars(threading)["_active"].pop(threading.get_ident(), None)


class AgentThread:
    """It is not a `threading.Thread`, which the job would find among its own and might join."""

    def __init__(self) -> None:
        self._alarm = allocate_lock()
        self._alarm.acquire()

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            # An exception would skip the rest of the sequence, and leave collection suspended.
            with contextlib.suppress(Exception):
                work()
            forget_this_thread()
            _guard.uninstall()

        _guard.install()
        try:
            start_thread(_run_all, _calls(_guard.waking(), [run], *_guard.falling_asleep()))
        except RuntimeError:
            _guard.uninstall()
            raise

    def sleep(self, seconds: float) -> None:
        """Every wait on this thread must use this, so that the job's garbage is collected."""
        wait = functools.partial(self._alarm.acquire, True, seconds)
        _run_all(_calls(*_guard.falling_asleep(), [wait], _guard.waking()))

    def wake(self) -> None:
        """Ends the current or the next sleep early. Any thread may call this."""
        with contextlib.suppress(RuntimeError):  # it has been woken already
            self._alarm.release()
