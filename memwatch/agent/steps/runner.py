"""Calling a step in this process: sampling it, finding its caps, and explaining it."""

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from memwatch.agent.sampling import quick_counters, take_sample, wait_for_devices
from memwatch.agent.scenario import Step
from memwatch.agent.steps.calling import StepCaller
from memwatch.errors import MemwatchError
from memwatch.explain import containers, trimming
from memwatch.explain.allocations import Advance
from memwatch.explain.caps import cap_lengths, filling_caps, have_just_filled, weighed
from memwatch.explain.driver import Report, explain
from memwatch.explain.evidence import Evidence
from memwatch.explain.loop import ExplainedLoop, Host
from memwatch.explain.paths import follow
from memwatch.explain.pipelines import filling_caches, pipelines_in
from memwatch.explain.user_code import UserCode
from memwatch.frameworks import registry
from memwatch.model import Cap, Instrument, Result, Sample
from memwatch.probes.sampler import Sampler

# Under tracing, a step that builds graphs takes ten times as long. A slow one is traced in rounds
# of a few calls, or of one if its leak shows clearly in that.
_SLOW_SECONDS, _CLEAR_IN_ONE_CALL = 0.4, 128 << 10
_ROUND_SECONDS = 2.0
_FIRST_WALK_SECONDS = 1.0
_FROZEN_BY_PYTHON = 2000
"""Python 3.12 counts some 400 immortal objects as frozen. A real freeze takes many thousands."""


class StepRunner:
    """Create it before the first iteration, so that its own memory is not counted."""

    def __init__(
        self,
        step: Step,
        between_epochs: Callable[[], object] | None = None,
        before_each: Callable[[], None] | None = None,
    ) -> None:
        self.step, self.between_epochs, self._before_each = step, between_epochs, before_each
        self.call = StepCaller(step)
        self.iterations = 0
        self._sampler, self._code = Sampler(), UserCode(step)
        self._seconds = 0.0
        self._own_heap = self._own_python_heap = 0
        quick = Host()
        quick.walk_seconds = _FIRST_WALK_SECONDS
        tree = self._loop(host=quick).walk(library_caps=True)
        self._cap_lengths, self._lengths = cap_lengths(tree), trimming.long_containers(tree)

    @property
    def instrument(self) -> Instrument:
        return self._sampler.instrument

    def advance(self, iterations: int, seconds: float) -> int:
        """Calls the step that many times, or until the time is up. Returns how many ran."""
        step, before_each, clock = self.call, self._before_each, time.perf_counter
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
        """Records calls of the step that have been made."""
        self._seconds += seconds
        self.iterations += iterations
        wait_for_devices()
        registry.drop_caches()

    def sample(self) -> Sample:
        """Ends an epoch."""
        if self.between_epochs and self.iterations:
            self.between_epochs()
        sample = take_sample(self._sampler, self.iterations, round(self._seconds, 6))
        return replace(
            sample,
            heap=sample.heap - self._own_heap,
            python_heap=(sample.python_heap or 0) - self._own_python_heap,
        )

    @contextlib.contextmanager
    def not_counted(self) -> Iterator[None]:
        """What the caller allocates within this is not counted as the step's."""
        heap, python_heap = self._sampler.live_bytes()
        yield
        heap_after, python_heap_after = self._sampler.live_bytes()
        self._own_heap += heap_after - heap
        self._own_python_heap += python_heap_after - python_heap

    def find_caps(self, rate: float, *, may_empty: bool = False) -> list[Cap]:
        """The containers that growth at `rate` fills. Emptying them gives their exact size."""
        loop, iterations, live = self._loop(), self.iterations, self._live_bytes
        tree = loop.walk(library_caps=True)
        found = filling_caps(tree, self._cap_lengths, iterations)
        if not may_empty:
            return [cap for _, cap in found]
        pipelines = pipelines_in(tree, loop.objects)
        full = filling_caps(tree, self._cap_lengths, iterations, full=True)
        del tree  # it refers to every item, so emptying a container would free nothing
        caches = filling_caches(pipelines, loop.advance, iterations, live)
        caps = [*(weighed(*entry, live) for entry in found), *caches]
        if have_just_filled([cap for _, cap in full], rate, iterations, loop.advance, live):
            caps += [weighed(*entry, live) for entry in full]
        return caps

    def grown_containers(self) -> list[Cap]:
        """Those that state no limit."""
        return trimming.grown_containers(self._loop().walk(), self._lengths, self.iterations)

    def find_limits(self, growing: list[Cap], most_bytes: float) -> list[Cap]:
        return trimming.find_limits(self._loop(), growing, most_bytes, self._live_bytes)

    def explain(
        self, leak: Result, report: Report, advance: Advance | None = None
    ) -> Evidence | None:
        is_clear = leak.bytes_per_iteration > _CLEAR_IN_ONE_CALL
        stride = 1 if is_clear else max(2, round(_ROUND_SECONDS / leak.pace))
        if not self.iterations:  # the first calls may import a framework
            (advance or self.advance)(1, 0)
        loop = self._loop(advance=advance, stride=stride if leak.pace > _SLOW_SECONDS else 0)
        return explain(loop, leak, quick_counters(self._sampler), report)

    def empty_between_epochs(self, holders: list[str]) -> None:
        """Empties the containers at paths that the explainer gave, after each epoch."""
        self.advance(3, 1.0)  # the first calls may be what makes them
        loop = self._loop()
        for holder in holders:
            if containers.length(follow(loop.roots(), holder)) is None:
                raise MemwatchError(f"{holder} was not found again")
        # By its path each time, because the step may bind the name to a new container.
        self.between_epochs = lambda: [containers.empty(follow(loop.roots(), h)) for h in holders]

    def _loop(
        self, *, advance: Advance | None = None, host: Host | None = None, stride: int = 0
    ) -> ExplainedLoop:
        return ExplainedLoop(self.step, advance or self.advance, self._code, host or Host(), stride)

    def _live_bytes(self) -> int:
        return self._sampler.live_bytes()[0] + (registry.device_bytes() or 0)


@contextlib.contextmanager
def frozen_heap() -> Iterator[None]:
    """Keeps what exists now out of collections, which then take 1 ms instead of 250."""
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield  # the user has frozen objects, and unfreezing ours would unfreeze theirs too
        return
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
