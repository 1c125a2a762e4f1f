"""The first stage of an explanation: Python's allocations, and the objects that keep them."""

import contextlib
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from memwatch.explain import python_tracing, tracemalloc_sharing
from memwatch.explain.allocations import Allocation, RoundsEnded, most_iterations
from memwatch.explain.heap_search import HeapGrowth, search_own_objects
from memwatch.explain.leaks import Held
from memwatch.explain.loop import ExplainedLoop, Reading
from memwatch.explain.paths import follow
from memwatch.explain.user_code import Line
from memwatch.model import Cap

_FIRST_ROUND_ITERATIONS, _FIRST_ROUND_SECONDS = 600, 0.5
_FEWEST_ITERATIONS = 6
_SECONDS_IF_TOO_LITTLE, _SECONDS_IF_TOO_MUCH = 3.0, 12.0
_TOO_LITTLE, _TOO_MUCH = 0.25, 1.4
"""The traced growth as a share of the measured growth."""
_ITERATIONS_TO_FILL_A_CACHE = 3_000
_STRIDES, _EXPENSIVE_SECONDS = 3, 5.0


@dataclass(frozen=True)
class PythonFindings:
    walked_all: bool
    iterations: int
    caps: list[Cap]
    allocations: list[Allocation] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    tensor_bytes: dict[Line, float] = field(default_factory=dict)
    """The data of the tensors that holders gained per iteration, by the line that made them."""


class _Origins(NamedTuple):
    """Where a sample of one holder's newest objects was made."""

    lines: list[Line]
    tensor_bytes: list[tuple[Line, int]]
    known_leak: str | None


def trace_python(loop: ExplainedLoop, rate: float, python_rate: float) -> PythonFindings:
    """`python_rate` is the part of `rate` that was measured in small Python objects."""
    most = most_iterations(2 * rate)
    # The holders come first, because a walk takes fifty times as long under tracemalloc.
    search, iterations = search_own_objects(loop, rate, most)
    if search.arrives_soon():
        growth = search.result()
        loop.host.after_search(growth.caps, growth.held_rate)
        if loop.stride and not (growth.holders or python_rate):  # skip the slowest part
            return PythonFindings(growth.walked_all, iterations, growth.caps)

    allocations: list[Allocation] | None = None
    left: list[Allocation] = []
    origins: Reading[list[_Origins]] | None = None
    with (
        contextlib.suppress(RoundsEnded),
        loop.host.tracing("Python's allocations"),
        tracemalloc_sharing.tracing(),
    ):
        done = 0
        # Even a part of a round may have given the holders an object whose line is known.
        with contextlib.suppress(RoundsEnded), python_tracing.building_line_tables():
            done = loop.round(min(most, _FIRST_ROUND_ITERATIONS), _FIRST_ROUND_SECONDS, 0)
        if not loop.stride:
            in_tensors = sum(growing.tensor_bytes for growing in search.result().holders)
            allocations = _trace_in_rounds(loop, rate, in_tensors, most, done)
        origins = loop.host.read(lambda: _find_origins(loop, search.result()), list[_Origins])
        if loop.stride and done:
            allocations = _trace_strides(loop, python_rate, done)
        if allocations is None:
            left = python_tracing.everything_left()

    growth = search.result()
    loop.host.after_search(growth.caps, growth.held_rate)
    found = origins.result() if origins else [_Origins([], [], None)] * len(growth.holders)
    if allocations is None:
        allocations = _from_surest_holder(loop, growth, found, left)
    return _combined(loop, growth, iterations, allocations, found)


def _combined(
    loop: ExplainedLoop,
    growth: HeapGrowth,
    iterations: int,
    allocations: list[Allocation],
    origins: list[_Origins],
) -> PythonFindings:
    steady_lines = {loop.code.charge(allocation.stack) for allocation in allocations}
    held = []
    tensor_bytes: dict[Line, float] = defaultdict(float)
    for growing, origin in zip(growth.holders, origins, strict=True):
        # A tensor that replaces a smaller one leaves no Python object behind, so no line grows.
        is_rebound = growing.rebound_gain is not None and len(origin.tensor_bytes) == 1
        lines = {line for line in origin.lines if line in steady_lines or is_rebound}
        # Objects from lines that no longer grow are a buffer, or a cache that has filled.
        if lines or not origin.lines:
            entry = loop.catalogue.held_by(growing.holder.kind)
            held.append(Held(growing, lines, entry or loop.catalogue.named(origin.known_leak)))
            total = sum(size for _, size in origin.tensor_bytes)
            for line, size in origin.tensor_bytes:
                if line in lines:
                    tensor_bytes[line] += growing.tensor_bytes * size / total
    return PythonFindings(
        growth.walked_all, iterations, growth.caps, allocations, held, dict(tensor_bytes)
    )


def _from_surest_holder(
    loop: ExplainedLoop, growth: HeapGrowth, origins: list[_Origins], left: list[Allocation]
) -> list[Allocation]:
    """For tracing that ended before two rounds could be compared. `left` is all that it saw."""
    # A container that gains items is surer evidence than a name that is bound again.
    pairs = zip(growth.holders, origins, strict=True)
    surest = sorted(pairs, key=lambda pair: not pair[0].holder.items_per_iteration)
    if not surest:
        return []
    growing, origin = surest[0]
    rate = growing.bytes_per_iteration
    # A framework's holder is known by the stacks that fill it, and its objects are not looked at.
    entry = loop.catalogue.held_by(growing.holder.kind)
    known = [each for each in left if entry and loop.catalogue.match(each) is entry]
    if total := sum(each.bytes_per_iteration for each in known):
        return [
            Allocation(rate * each.bytes_per_iteration / total, 0, each.stack) for each in known
        ]
    shared_out = [Allocation(rate / len(origin.lines), 0, (line,)) for line in origin.lines]
    return shared_out or [Allocation(rate, 0, ())]


def _trace_strides(loop: ExplainedLoop, python_rate: float, done: int) -> list[Allocation] | None:
    """A few strides of a warm loop. In a job, they may end at any moment."""
    # There is none before the first stride: what each iteration replaces would seem to have grown.
    snapshots, started = [_snapshot(loop, done)], time.monotonic()
    with contextlib.suppress(RoundsEnded):
        while len(snapshots) < _STRIDES:
            done += loop.advance(loop.stride, float("inf"))
            snapshots.append(_snapshot(loop, done))
            if time.monotonic() - started > _EXPENSIVE_SECONDS:
                found = python_tracing.steady_growth(snapshots)
                # Far more than was measured is memory that stays for one more iteration, as an
                # old model does. Another stride tells it from the leak.
                if sum(a.bytes_per_iteration for a in found if a.small_object) < 3 * python_rate:
                    return found
    return python_tracing.steady_growth(snapshots) if len(snapshots) > 1 else None


def _trace_in_rounds(
    loop: ExplainedLoop, rate: float, in_tensors: float, most: int, done: int
) -> list[Allocation]:
    """Rounds that double in length, until the traced growth is about the measured growth.

    Too much means that a cache is still filling, and would be taken for the leak. Too little may
    mean that the leak comes only on rare calls. More often it is native, so it gets less time.
    """
    started = time.monotonic()
    while True:
        began = time.monotonic()
        third = max(_FEWEST_ITERATIONS, min(done, most)) // 3
        snapshots = [_snapshot(loop, 0)]
        for part in (1, 2, 3):
            loop.advance(third, float("inf"))
            snapshots.append(_snapshot(loop, part * third))
        done += 3 * third
        allocations = python_tracing.steady_growth(snapshots)
        traced = sum(allocation.bytes_per_iteration for allocation in allocations)
        # Tensors beyond the measured rate are in a cache, and their Python objects are traced too.
        too_much = traced > _TOO_MUCH * rate or (
            in_tensors > _TOO_MUCH * rate and done < _ITERATIONS_TO_FILL_A_CACHE
        )
        if done > 4 * most or not (too_much or traced + in_tensors < _TOO_LITTLE * rate):
            return allocations
        now = time.monotonic()
        after_another = now - started + 2 * (now - began)
        if after_another > (_SECONDS_IF_TOO_MUCH if too_much else _SECONDS_IF_TOO_LITTLE):
            return allocations


def _snapshot(loop: ExplainedLoop, iteration: int) -> python_tracing.Snapshot:
    loop.host.settle()
    return python_tracing.snapshot(iteration)


def _find_origins(loop: ExplainedLoop, growth: HeapGrowth) -> list[_Origins]:
    roots = loop.roots()
    return [
        _Origins([], [], None)
        if loop.catalogue.held_by(growing.holder.kind)
        # By its path, because the name may be bound to another object by now.
        else _origins_below(follow(roots, growing.holder.expression), loop)
        for growing in growth.holders
    ]


def _origins_below(holder: object, loop: ExplainedLoop) -> _Origins:
    lines: dict[Line, None] = {}
    entries: Counter[str | None] = Counter()
    tensors: Counter[Line] = Counter()
    for item, stack in python_tracing.origins_below(holder):
        if line := loop.code.charge(stack):
            lines[line] = None
            entry = loop.catalogue.match(Allocation(0, 0, stack))
            entries[entry.name if entry else None] += 1
            if (tensor := loop.objects.describe_tensor(item)) and tensor[1]:
                tensors[line] += tensor[1]
    commonest = max(entries, key=entries.__getitem__, default=None)
    return _Origins(list(lines), list(tensors.items()), commonest)
