"""The time, for all code that schedules or waits. Tests replace it, so that they need not sleep.

Write `clock.now()`. A name that is imported from here would keep the real clock.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

now: Callable[[], float] = time.monotonic
"""Seconds since some moment that is the same for all processes of a machine."""
calendar: Callable[[], float] = time.time
"""Seconds since 1970."""
processor_seconds: Callable[[], float] = time.process_time
thread_seconds: Callable[[], float] = time.thread_time
sleep: Callable[[float], None] = time.sleep


class ManualClock:
    """Its time passes only when code sleeps, or when a test says that code has worked."""

    def __init__(self) -> None:
        self._seconds = self._worked = 0.0
        self._epoch = time.time()

    def now(self) -> float:
        return self._seconds

    def calendar(self) -> float:
        return self._epoch + self._seconds

    def processor_seconds(self) -> float:
        return self._worked

    thread_seconds = processor_seconds

    def sleep(self, seconds: float) -> None:
        self._seconds += seconds

    def work(self, seconds: float) -> None:
        """Time passes, and a processor is busy for all of it."""
        self._seconds += seconds
        self._worked += seconds


@contextlib.contextmanager
def replaced() -> Iterator[ManualClock]:
    manual, names = ManualClock(), globals()
    readers = ("now", "calendar", "processor_seconds", "thread_seconds", "sleep")
    real = {name: names[name] for name in readers}
    names.update({name: getattr(manual, name) for name in readers})
    try:
        yield manual
    finally:
        names.update(real)
