"""Gathering the evidence on one leak, in stages. Each stage runs only if the last left a gap."""

import contextlib
import gc
import linecache
import platform
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from memwatch.explain import packages, resources
from memwatch.explain.allocations import Allocation, RoundsEnded, TracerUnavailable, most_iterations
from memwatch.explain.attribution import ENOUGH, TOO_MUCH, reported_causes
from memwatch.explain.causes import Cause, sort_into_causes
from memwatch.explain.evidence import Evidence, HolderEvidence, Resource
from memwatch.explain.garbage import Garbage, weigh_garbage
from memwatch.explain.heap_search import search_libraries, search_own_objects
from memwatch.explain.line_deltas import line_that_gains
from memwatch.explain.line_modules import modules_on_lines
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.native_tracing import native_growth
from memwatch.explain.pipelines import keeping_stages
from memwatch.explain.python_pass import trace_python
from memwatch.explain.user_code import Line, site_at
from memwatch.frameworks.pipelines import Stage
from memwatch.model import HEAP_SIGNALS, SIGNALS, Grower, Result, SignalName

Counters = Mapping[SignalName, Callable[[], float]]
"""A quick reader for each signal. The one for the heap reads only its native part."""

# Each of these is a share of the measured growth.
_WORTH_A_SEARCH = 0.15  # an unheld cause is looked for in the libraries
_WORTH_A_LINE = 0.25  # growth that no tracer saw is looked for line by line
_WORTH_TRACING = 0.05  # the small Python objects of a slow step are traced

_POOL_REGION_BYTES = 1 << 20
_WARM_UP_SECONDS, _LATE_ONSET_SECONDS = 2.0, 10.0
_TARGET = re.compile(r"[^\s:]+:[\w.]+")


class Explainer:
    def __init__(self, loop: ExplainedLoop, result: Result, counters: Counters) -> None:
        self._loop, self._result, self._counters = loop, result, counters
        self._rates = {growth.signal: growth.per_iteration for growth in result.growth}
        self._heap_signal: SignalName = result.signal if result.signal in HEAP_SIGNALS else "heap"
        self._gross = self._rates.get(self._heap_signal, 0.0)
        self._python_rate, self._python_waits = self._rates.get("python_heap", 0), False
        is_target = _TARGET.fullmatch(result.name) and result.unit == "iteration" and not result.job
        self._found = Evidence(
            signal=result.signal,
            heap_rate=self._gross,
            unit=result.unit,
            is_lower_bound=result.lower_bound,
            target=result.name if is_target else None,
            system=f"Python {platform.python_version()}, {platform.system()} {platform.machine()}",
            catalogue=list(loop.objects.catalogue),
            caps=result.caps,
        )

    def evidence(self) -> Evidence:
        """All that has been found so far."""
        found = self._found
        allocations = found.python_allocations + found.native_allocations
        lines = {
            found.rest_line,
            *(line for a in allocations for line in (a.line, a.installed_line)),
            *(line for held in found.holders for line in held.lines),
            *(resource.line for resource in found.resources),
        }
        return replace(found, sites=[(line, site_at(line, 0)) for line in lines if line])

    def look_at_python(self) -> None:
        """Resources, Python's allocations and their holders."""
        loop, result = self._loop, self._result
        if not loop.host.is_job:  # the lasting growth is explained, and not what fills at first
            self._found.warm_up = result.onset
            done = loop.advance(max(2, self._found.warm_up), _LATE_ONSET_SECONDS)
            loop.advance(result.iterations - (result.linear_over or 0) - done, _WARM_UP_SECONDS)
        signals = [s for s in self._rates if s not in HEAP_SIGNALS]
        for signal in sorted(signals, key=lambda signal: signal != result.signal):
            if signal != "mapped" or "threads" not in signals:  # those are their stacks
                self._found.resources.append(self._resource(signal))
        if self._gross:
            # tracemalloc makes a step that builds graphs ten times as slow, and memray does not.
            # So if no object of the user's grows in a slow step, native allocations come first.
            may_wait = bool(loop.stride) and not loop.host.is_job
            self._trace_python(0 if may_wait else self._python_rate)
            has_found = self._found.python_allocations or self._found.holders
            self._python_waits = may_wait and not has_found
        elif result.signal == "mapped" or any(
            result.signal in entry.signals for entry in loop.objects.catalogue
        ):
            search, _ = search_own_objects(loop, 0, self._most(result.signal))
            self._found.holders = search.result().holders

    def look_at_native(self) -> None:
        """Whatever Python's allocations left unexplained."""
        is_estimate = any(cause.entry and cause.entry.spans_lines for cause in self._causes())
        if not (is_estimate or self._shortfall() > 1 - ENOUGH):
            return
        try:
            # Naming native frames takes seconds, and a holder of the user's says more than they do.
            is_held = any(cause.held for cause in reported_causes(self._found))
            self._trace_native(with_frames=not is_held)
            if is_held and any(self._is_open(c) or c.outweighs_its_holder for c in self._causes()):
                self._trace_native(with_frames=True)
        except TracerUnavailable as reason:
            self._found.missing.append(f"native allocations were not traced: {reason}")

    def look_at_python_last(self) -> None:
        """If Python's allocations were put off, and may hold some of the growth."""
        is_notable = self._python_rate > _WORTH_TRACING * self._gross
        if self._python_waits and (is_notable or (self._python_rate and self._has_open_cause())):
            self._trace_python(self._python_rate)

    def look_at_the_rest(self) -> None:
        """A line, a pipeline's stage or a package, for the growth that has no holder."""
        loop, found = self._loop, self._found
        self._place_the_rest()
        self._look_for_calls()
        if self._has_open_cause():
            found.stages = loop.host.read(
                lambda: keeping_stages(loop.walk(), loop.objects),
                list[tuple[HolderEvidence, Stage]],
            ).result()
        # A trial may yet show that a holder which is far too light is not the cause.
        unheld = [
            cause
            for cause in reported_causes(found)
            if cause.outweighs_its_holder or not (cause.held or cause.entry)
            if found.search == "everything" or cause.is_native(found)
        ]
        # Tensors that no Python object holds are mostly kept by a queue or a cache of the user's.
        if self._heap_signal != "device" and not found.garbage:
            with contextlib.suppress(RoundsEnded, TracerUnavailable):
                found.native_calls = packages.native_calls(unheld, loop)
        found.has_ended = True

    def _trace_python(self, python_rate: float) -> None:
        loop, found = self._loop, self._found
        traced = trace_python(loop, self._gross, python_rate, self._result.iterations)
        found.python_allocations = traced.allocations
        found.holders, found.caps = traced.holders, traced.caps or found.caps
        if sum(held.weight for held in found.holders if not held.lasts) > self._gross / 10:
            found.warm_up = max(found.warm_up, self._result.iterations * 2 // 3)
        found.search = "own objects" if traced.walked_all else "unfinished"
        if not (loop.host.library_walk_seconds and self._has_open_cause()):
            return
        growth = search_libraries(loop, traced.iterations)
        known = {held.digest for held in found.holders if held.lasts or not held.holder.library}
        found.holders += [held for held in growth.holders if held.digest not in known]
        found.growing_types = growth.types
        found.search = "everything" if growth.walked_all else "unfinished"
        if not gc.isenabled():
            garbage = loop.host.read(lambda: weigh_garbage(loop.objects, loop.code), Garbage)
            found.garbage = garbage.result().description or None

    def _trace_native(self, *, with_frames: bool) -> None:
        native = native_growth(self._loop, self._gross, with_frames=with_frames)
        if self._heap_signal == "device":  # a pool takes regions that are far ahead of its use
            native = [entry for entry in native if not _is_a_pool_region(entry)]
        self._found.native_allocations = list(map(self._loop.located, native))

    def _place_the_rest(self) -> None:
        """Find a line for growth that no tracer saw, or that came on a thread without Python."""
        lineless = (a for c in self._causes() for a in c.allocations if not a.line)
        seen = sum(allocation.bytes_per_iteration for allocation in lineless)
        unseen = self._shortfall() * self._gross if self._shortfall() > _WORTH_A_LINE else 0.0
        # Far more than was measured is memory in transit, as gRPC's, which any line might match.
        if not _WORTH_A_LINE * self._gross < seen + unseen < TOO_MUCH * self._gross:
            return
        line, gain = self._line_that_gains(self._heap_signal, seen + unseen) or (None, 0.0)
        # Beside a larger cause, a loose match is more likely one of that cause's temporaries.
        is_minor = seen + unseen < self._gross / 2
        if line and not (is_minor and abs(gain / (seen + unseen) - 1) > 0.3):
            self._found.rest_line = line
            self._found.rest_bytes = max(0.0, min(unseen, gain - seen))

    def _look_for_calls(self) -> None:
        """Two known leaks can have the same stacks, and differ only in what else the loop calls."""
        for entry in (entry for entry in self._found.catalogue if entry.in_loop):
            causes = [c for c in self._causes() if c.entry and c.entry.name in entry.replaces]
            lines = [
                (file, number)
                for file in {file for cause in causes for file, _ in cause.lines}
                for number, text in enumerate(linecache.getlines(file), 1)
                if re.search(entry.in_loop or "", text)
            ]
            if modules_on_lines(lines, self._loop):
                self._found.seen_in_loop.append(entry.name)

    def _resource(self, signal: SignalName) -> Resource:
        rate = self._rates[signal]
        line, _ = self._line_that_gains(signal, rate) or (None, 0.0)
        if signal != "mapped":
            before = resources.INVENTORIES[signal]()
            iterations = self._loop.advance(self._most(signal), 1.0)
            return Resource(signal, rate, resources.growers(signal, before, iterations), line)
        if signal == self._result.signal:  # the verdict counts only the pages that are resident
            rate = self._result.bytes_per_iteration
        grows = [Grower("bytes of anonymous mappings", rate)]
        return Resource(signal, rate, grows, line, *packages.who_maps(line, self._loop))

    def _line_that_gains(self, signal: SignalName, rate: float) -> tuple[Line, float] | None:
        if signal not in self._counters:
            return None
        return line_that_gains(rate, self._counters[signal], self._loop, self._most(signal))

    def _most(self, signal: SignalName) -> int:
        if self._loop.stride:
            return self._loop.stride
        rate = self._rates[signal]
        return most_iterations(rate) if SIGNALS[signal].is_memory else max(1, round(20 / rate))

    def _causes(self) -> list[Cause]:
        return sort_into_causes(self._found)

    def _is_open(self, cause: Cause) -> bool:
        return cause.lacks_holder and not cause.entry and cause.rate > _WORTH_A_SEARCH * self._gross

    def _has_open_cause(self) -> bool:
        return any(map(self._is_open, self._causes()))

    def _shortfall(self) -> float:
        traced = sum(cause.rate for cause in self._causes())
        return 1 - traced / self._gross if self._gross else 0.0


def _is_a_pool_region(entry: Allocation) -> bool:
    is_rare = entry.blocks_per_iteration < 0.5
    return is_rare and entry.bytes_per_iteration > _POOL_REGION_BYTES * entry.blocks_per_iteration
