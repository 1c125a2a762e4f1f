"""The thing that is measured: a step, in this process or in a worker."""

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from memwatch.adapter import runtime
from memwatch.model import Instrument, Sample, SignalName
from memwatch.probes.sampler import Sampler
from memwatch.targets.scenario import Step


class Subject(Protocol):
    @property
    def instrument(self) -> Instrument: ...

    def advance(self, iterations: int, seconds: float) -> int:
        """Call the step that many times, or until the time is up. Returns how many ran."""

    def sample(self) -> Sample:
        """End an epoch."""

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """What the caller allocates within this does not count as the step's."""


class LocalSubject:
    def __init__(
        self,
        step: Step,
        between_epochs: Callable[[], object] | None = None,
        before_each: Callable[[], None] | None = None,
    ) -> None:
        self.between_epochs = between_epochs
        self.iterations = 0
        self._step, self._before_each = step, before_each
        self.sampler = Sampler()
        self._seconds = 0.0
        self._rss: int | None = None
        self._own_heap = self._own_python_heap = 0

    @property
    def instrument(self) -> Instrument:
        return self.sampler.instrument

    def advance(self, iterations: int, seconds: float) -> int:
        step, before_each, clock = self._step, self._before_each, time.perf_counter
        done = 0
        started = clock()
        deadline = started + seconds
        for _ in itertools.repeat(None, iterations):
            if before_each:
                before_each()
            step()
            done += 1
            if clock() > deadline:
                break
        self.count(done, clock() - started)
        return done

    def count(self, iterations: int, seconds: float) -> None:
        """Book calls of the step that have been made."""
        self._seconds += seconds
        self.iterations += iterations
        runtime.drop_scalar_cache()

    def sample(self) -> Sample:
        if self.between_epochs and self.iterations:
            self.between_epochs()
        sample = take_sample(self.sampler, self.iterations, round(self._seconds, 6))
        previous, self._rss = self._rss, sample.rss
        return replace(
            sample,
            heap=sample.heap - self._own_heap,
            python_heap=(sample.python_heap or 0) - self._own_python_heap,
            rss_delta=0 if previous is None else sample.rss - previous,
        )

    def live_bytes(self) -> int:
        """The heap and TensorFlow's pools together, for weighing one change."""
        return self.sampler.live_bytes()[0] + (runtime.device_bytes() or 0)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        heap, python_heap = self.sampler.live_bytes()
        yield
        heap_after, python_heap_after = self.sampler.live_bytes()
        self._own_heap += heap_after - heap
        self._own_python_heap += python_heap_after - python_heap


def take_sample(sampler: Sampler, iteration: int, seconds: float) -> Sample:
    """The process's signals, and TensorFlow's."""
    return replace(
        sampler.sample(iteration, seconds),
        device=runtime.device_bytes(),
        functions=runtime.registered_functions(),
    )


def quick_counters(sampler: Sampler) -> dict[SignalName, Callable[[], float]]:
    return sampler.counters() | {"device": lambda: runtime.device_bytes() or 0}


@contextlib.contextmanager
def frozen_heap() -> Iterator[None]:
    """Keep what exists now out of collections, which then take 1 ms in place of 250."""
    if gc.get_freeze_count():
        yield  # the user's own freeze, which we could not undo ours without undoing
        return
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
