"""The explanation of one leak, in stages that each leave a usable diagnosis."""

import contextlib
import gc
from collections.abc import Callable, Mapping
from dataclasses import replace

from msgspec.structs import replace as amend

from memwatch.explain import advice, companions, leaks, packages, resources
from memwatch.explain.allocations import Allocation, RoundsEnded, TracerUnavailable, most_iterations
from memwatch.explain.heap_search import search_libraries, search_own_objects
from memwatch.explain.leaks import Cause, Held
from memwatch.explain.line_deltas import line_that_gains
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.merging import Merger
from memwatch.explain.native_tracing import native_growth
from memwatch.explain.pipelines import KeepingStage, keeping_stages
from memwatch.explain.python_pass import trace_python
from memwatch.explain.user_code import Line, site_at
from memwatch.frameworks import registry
from memwatch.model import (
    HEAP_SIGNALS,
    SIGNALS,
    Diagnosis,
    Grower,
    Leak,
    Package,
    Result,
    SignalName,
    Site,
)

Counters = Mapping[SignalName, Callable[[], float]]
"""A quick reader for each signal. The one for the heap reads only its native part."""

# Each of these is a share of the measured growth.
_ENOUGH = 0.8  # no further tracer is tried
_MOST = 0.5  # the causes can be compared with a baseline
_WORTH_A_SEARCH = 0.15  # an unheld cause is looked for in the libraries
_WORTH_A_LINE = 0.25  # growth that no tracer saw is looked for line by line
_WORTH_TRACING = 0.05  # the small Python objects of a slow step are traced
_TOO_MUCH = 2.0  # a cause is memory that is freed a little later, and not the leak

_POOL_REGION_BYTES = 1 << 20

_NO_PYTHON_HOLDER = "no Python object holds it, which points at native code"
_NO_OWN_HOLDER = "none of your objects"
_GARBAGE = "nothing: it is garbage in cycles, and the collector is switched off"
_UNFINISHED = "not found: the heap was too large to search in time"


class Explainer:
    def __init__(self, loop: ExplainedLoop, result: Result, counters: Counters) -> None:
        self._loop, self._counters = loop, counters
        self._rates = {growth.signal: growth.per_iteration for growth in result.growth}
        self._onset = _onset(result)
        self._heap_signal: SignalName = result.signal if result.signal in HEAP_SIGNALS else "heap"
        # All that grows is traced, capped containers too; the verdict's rate leaves those out.
        self._gross = self._rates.get(self._heap_signal, 0.0)
        self._other_signals = [s for s in self._rates if s not in HEAP_SIGNALS]
        if "threads" in self._other_signals and "mapped" in self._other_signals:
            self._other_signals.remove("mapped")  # their stacks
        self._result, self._signal = result, result.signal
        self._allocations: list[Allocation] = []
        self._held: list[Held] = []
        self._stages: list[KeepingStage] = []
        self._python_rate, self._python_waits = self._rates.get("python_heap", 0), False
        self._tensor_bytes: dict[Line, float] = {}
        self._other_leaks: dict[SignalName, Leak] = {}
        self._unheld, self._unheld_grows = _NO_OWN_HOLDER, list[Grower]()
        self._missing: list[str] = []
        self._caps = result.caps
        self._packages: dict[Line, Package] = {}

    def look_at_python(self) -> Diagnosis:
        """Resources, Python's allocations and their holders."""
        if not self._loop.host.is_job:
            self._loop.advance(max(2, self._onset), 10.0)
        for signal in sorted(self._other_signals, key=lambda signal: signal != self._signal):
            leak = self._other_leak(signal)
            # Mappings with no line of their own come with some larger leak, as compiled code does.
            if leak.sites or signal == self._signal or signal != "mapped":
                self._other_leaks[signal] = leak
        if self._gross:
            # tracemalloc makes a step that builds graphs ten times as slow, and memray does not.
            # So if no object of the user's grows in a slow step, native allocations come first.
            may_wait = bool(self._loop.stride) and not self._loop.host.is_job
            self._trace_python(0 if may_wait else self._python_rate, [])
            self._python_waits = may_wait and not (self._held or self._allocations)
        elif any(self._signal in entry.signals for entry in self._loop.objects.catalogue):
            search, _ = search_own_objects(self._loop, 0, self._most(self._signal))
            self._held = list(map(Held, search.result().holders))
        return self.so_far()

    @property
    def needs_python(self) -> bool:
        """Whether Python's allocations were put off, and may hold some of the growth."""
        is_notable = self._python_rate > _WORTH_TRACING * self._gross
        has_open = self._python_rate and any(map(self._is_open, self._causes()))
        return self._python_waits and bool(is_notable or has_open)

    def look_at_python_last(self) -> Diagnosis:
        self._python_waits = False
        self._trace_python(self._python_rate, self._allocations)
        return self._concluded()

    def _trace_python(self, python_rate: float, native: list[Allocation]) -> None:
        findings = trace_python(self._loop, self._gross, python_rate)
        self._caps = findings.caps or self._caps
        python = [entry for entry in findings.allocations if entry.small_object or not native]
        self._allocations, self._held = python + native, findings.held
        self._tensor_bytes = findings.tensor_bytes
        if not findings.walked_all:
            self._unheld = _UNFINISHED
        self._link_by_rate([held for held in self._held if not (held.lines or held.entry)])
        if any(self._is_open(cause) for cause in self._merged(self._causes())):
            self._search_libraries(findings.iterations)

    def look_at_native(self) -> Diagnosis:
        """Whatever Python's allocations left unexplained."""
        is_estimate = any(cause.entry and cause.entry.spans_lines for cause in self._causes())
        if is_estimate or self._shortfall() > 1 - _ENOUGH:
            python = self._allocations
            try:
                users_own = any(cause.held for cause in self._reported())
                self._trace_native(python, with_frames=not users_own)
                if users_own and any(
                    self._is_open(c) or c.outweighs_its_holder for c in self._causes()
                ):
                    self._trace_native(python, with_frames=True)
            except TracerUnavailable as reason:
                self._missing.append(f"native allocations were not traced: {reason}")
        return self.so_far() if self.needs_python else self._concluded()

    def _concluded(self) -> Diagnosis:
        self._place_the_rest()
        self._find_stages()
        self._name_packages()
        diagnosis = self.so_far()
        searched = not self._missing and self._unheld != _UNFINISHED
        # With most of the growth unexplained, a cause that a later run finds would look new.
        explained = bool(diagnosis.leaks) and explains_most(diagnosis)
        return amend(diagnosis, complete=searched and explained)

    def _name_packages(self) -> None:
        unheld = [c for c in self._merged(self._reported()) if not (c.held or c.entry)]
        for cause in unheld:
            self._describe_unheld(cause)
        native = [cause for cause in unheld if cause.unheld == _NO_PYTHON_HOLDER]
        # Tensors that no Python object holds are mostly kept by a queue or a cache of the user's.
        if self._heap_signal != "device":
            with contextlib.suppress(RoundsEnded, TracerUnavailable):
                self._packages = packages.guilty_packages(native, self._loop)

    def _trace_native(self, python: list[Allocation], *, with_frames: bool) -> None:
        native = native_growth(self._loop, self._gross, with_frames=with_frames)
        if self._heap_signal == "device":  # a pool takes regions that are far ahead of its use
            native = [entry for entry in native if not _is_a_pool_region(entry)]
        # Python's larger blocks come from malloc, so memray has counted them too.
        self._allocations = [entry for entry in python if entry.small_object] + native
        if self._heap_signal != "device":
            self._tensor_bytes = {}

    def _search_libraries(self, iterations: int) -> None:
        if not self._loop.host.library_walk_seconds:
            return
        found = search_libraries(self._loop, iterations)
        known = {held.holder.expression for held in self._held}
        more = [Held(g, is_own=False) for g in found.holders if g.holder.expression not in known]
        self._held += self._link_by_rate(more)
        self._unheld_grows = found.types
        if not found.walked_all:
            self._unheld = _UNFINISHED
        else:
            self._unheld = _NO_PYTHON_HOLDER if gc.isenabled() else _GARBAGE

    def _find_stages(self) -> None:
        loop = self._loop
        if any(self._is_open(cause) for cause in self._merged(self._causes())):
            reading = loop.host.read(
                lambda: keeping_stages(loop.walk(), loop.objects), list[KeepingStage]
            )
            self._stages = reading.result()

    def _link_by_rate(self, candidates: list[Held]) -> list[Held]:
        causes, linked = self._causes(), []
        for held in candidates:
            if cause := leaks.link_by_rate(held, causes):
                cause.held, held.lines, held.entry = held, set(cause.lines), cause.entry
                linked.append(held)
        return linked

    def _place_the_rest(self) -> None:
        """Find a line for growth that no tracer saw, or that came on a thread without Python."""
        lineless = [e for e in self._allocations if not self._loop.code.charge(e.stack)]
        seen = sum(entry.bytes_per_iteration for entry in lineless)
        unseen = self._shortfall() * self._gross if self._shortfall() > _WORTH_A_LINE else 0.0
        # Far more than was measured is memory in transit, as gRPC's, which any line might match.
        if not _WORTH_A_LINE * self._gross < seen + unseen < _TOO_MUCH * self._gross:
            return
        line, gain = self._line_that_gains(self._heap_signal, seen + unseen) or (None, 0.0)
        # Beside a larger cause, a loose match is more likely one of that cause's temporaries.
        is_minor = seen + unseen < self._gross / 2
        if line is None or (is_minor and abs(gain / (seen + unseen) - 1) > 0.3):
            return
        self._allocations = [
            replace(entry, stack=(line,), functions=()) if entry in lineless else entry
            for entry in self._allocations
        ]
        if unseen and gain > seen:
            self._allocations.append(Allocation(min(unseen, gain - seen), 0, (line,)))

    def _other_leak(self, signal: SignalName) -> Leak:
        rate, inventory = self._rates[signal], resources.INVENTORIES.get(signal)
        in_bytes = rate if SIGNALS[signal].is_memory else 0.0
        grows = [Grower("bytes of anonymous mappings", rate)]
        if inventory:
            before = inventory()
            iterations = self._loop.advance(self._most(signal), 1.0)
            grows = resources.growers(signal, before, iterations)
        found = self._line_that_gains(signal, rate)
        sites = [site_at(found[0], min(in_bytes, found[1]))] if found else []
        return Leak(
            fingerprint=leaks.fingerprint(signal, None, sites),
            bytes_per_iteration=in_bytes,
            share=1.0,
            sites=sites,
            grows=grows,
            advice=advice.FOR_SIGNAL[signal],
        )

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
        tensors = [Allocation(rate, 0, (line,)) for line, rate in self._tensor_bytes.items()]
        return leaks.sort_into_causes(
            self._allocations + tensors, self._held, self._loop.code, self._loop.catalogue
        )

    def _reported(self) -> list[Cause]:
        capped = {cap.path for cap in self._caps}
        causes = [
            cause
            for cause in self._causes()
            if leaks.worth_reporting(cause, self._gross)
            and not (cause.held and cause.held.holder.expression in capped)
        ]
        # A cause far above the measured growth is freed later, if the others account for it.
        likely = [cause for cause in causes if cause.held or cause.rate < _TOO_MUCH * self._gross]
        return likely if sum(cause.rate for cause in likely) >= _ENOUGH * self._gross else causes

    def _merged(self, causes: list[Cause]) -> list[Cause]:
        merger = Merger(
            causes, lambda cause: leaks.finished(cause, 0, 0, self._loop.code).fingerprint
        )
        merger.drop_false_holders()
        merger.into_containers(self._held, self._shortfall() * self._gross)
        merger.into_known_leaks(self._loop.catalogue)
        merger.into_stage(self._stages)
        return merger.causes

    def _is_open(self, cause: Cause) -> bool:
        return not (cause.held or cause.entry) and cause.rate > _WORTH_A_SEARCH * self._gross

    def _shortfall(self) -> float:
        traced = sum(cause.rate for cause in self._causes())
        return 1 - traced / self._gross if self._gross else 0.0

    def so_far(self) -> Diagnosis:
        causes = self._merged(self._reported())
        traced = sum(cause.rate for cause in causes)
        on_heap = self._gross
        if self._signal in HEAP_SIGNALS:
            on_heap = max(0.0, on_heap - sum(cap.bytes_per_iteration for cap in self._caps))
        for cause in causes:
            if not cause.held:
                self._describe_unheld(cause)
                if not cause.entry and cause.lines:
                    cause.package = self._packages.get(cause.lines.most_common(1)[0][0])
        # The objects that come with each leaked thread or descriptor are no second leak.
        taken = {
            (site.file, site.line) for leak in self._other_leaks.values() for site in leak.sites
        }
        found = [
            leak
            for leak in (
                leaks.finished(cause, on_heap, traced, self._loop.code) for cause in causes
            )
            if leak.holder or leak.known or not taken & {(s.file, s.line) for s in leak.sites}
        ]
        found, others = companions.joined(
            found, self._other_leaks, self._held, self._loop.catalogue
        )
        if traced > _TOO_MUCH * self._gross:
            found.sort(key=lambda leak: not leak.sites)
        found = found + others if self._signal in HEAP_SIGNALS else others + found
        holder = next((leak.holder for leak in found if leak.holder), None)
        missing = list(self._missing)
        if not any(leak.sites for leak in found):
            missing.append("no line of your code could be linked to the growth")
        has_share = self._signal in HEAP_SIGNALS and on_heap and not self._result.lower_bound
        return Diagnosis(
            sites=_ranked_sites(found, heap_first=self._signal in HEAP_SIGNALS),
            retained_by=holder.path if holder else [],
            leaks=packages.with_next_steps(found, self._result),
            explained_share=traced / on_heap if has_share else None,
            missing=missing,
        )

    def _describe_unheld(self, cause: Cause) -> None:
        python = sum(e.bytes_per_iteration for _, e in cause.allocations if e.small_object)
        # Without a search of the libraries, only growth with no sign of Python in it is native.
        resized = any(e.native and not e.blocks_per_iteration for _, e in cause.allocations)
        all_native = python <= cause.rate / 200 if cause.entry else not (python or resized)
        searched = self._unheld != _NO_OWN_HOLDER
        cause.unheld = _NO_PYTHON_HOLDER if all_native and not searched else self._unheld
        has_objects = python and not cause.entry and self._unheld in (_GARBAGE, _NO_PYTHON_HOLDER)
        if has_objects:
            cause.grows = self._unheld_grows
        if has_objects and self._unheld == _GARBAGE:
            cause.advice = advice.FOR_GARBAGE
        elif cause.unheld != _NO_PYTHON_HOLDER:
            cause.advice = ""  # a Python object may hold it after all
        elif self._heap_signal == "device":
            cause.advice = advice.FOR_SIGNAL["device"]
        elif _is_in_own_code(cause):
            cause.advice = advice.FOR_LOST_REFERENCE if has_objects else advice.FOR_NATIVE


def _is_in_own_code(cause: Cause) -> bool:
    """Whether the user can act on advice about native code, which they cannot in a framework's."""
    outside = sum(
        entry.bytes_per_iteration
        for line, entry in cause.allocations
        if line and not registry.owns_file(entry.stack[0][0])
    )
    return outside > cause.rate / 2


def _is_a_pool_region(entry: Allocation) -> bool:
    is_rare = entry.blocks_per_iteration < 0.5
    return is_rare and entry.bytes_per_iteration > _POOL_REGION_BYTES * entry.blocks_per_iteration


def explains_most(diagnosis: Diagnosis) -> bool:
    """A leak of descriptors or threads has no share, and counts as explained."""
    return diagnosis.explained_share is None or diagnosis.explained_share > _MOST


def _ranked_sites(found: list[Leak], *, heap_first: bool) -> list[Site]:
    merged: dict[tuple[str, int], Site] = {}
    for site in (site for leak in found for site in leak.sites):
        earlier = merged.get((site.file, site.line))
        more = earlier.bytes_per_iteration if earlier else 0
        merged[site.file, site.line] = amend(
            site, bytes_per_iteration=site.bytes_per_iteration + more
        )
    sites = list(merged.values())
    # The line that leaks descriptors or threads stays first, though it has no bytes.
    kept = 0 if heap_first else 1
    return sites[:kept] + sorted(sites[kept:], key=lambda site: -site.bytes_per_iteration)


def _onset(result: Result) -> int:
    """The iteration at which the growth began, for a leak that starts late."""
    points = [(s.iteration, getattr(s, result.signal) or 0) for s in result.samples[1:]]
    first, last = points[0][1], points[-1][1]
    began = next(iteration for iteration, level in points if level >= first + (last - first) / 50)
    return began if began > result.iterations / 10 else 0
