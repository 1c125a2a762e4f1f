"""The first stage of an explanation: Python's allocations, and the objects that keep them."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.explain import containers, python_tracing, tracemalloc_sharing
from memwatch.explain.allocations import Allocation, RoundsEnded, most_iterations
from memwatch.explain.contents import is_a_task_or_thread
from memwatch.explain.evidence import HolderEvidence
from memwatch.explain.heap_search import HeapGrowth, search_own_objects
from memwatch.explain.loop import ExplainedLoop, Reading
from memwatch.explain.paths import follow
from memwatch.explain.source_search import line_that_empties, line_that_reads_at_epoch_end
from memwatch.explain.user_code import Line, site_at
from memwatch.model import Cap

_FIRST_ROUND_ITERATIONS, _FIRST_ROUND_SECONDS = 600, 0.5
_FEWEST_ITERATIONS = 6
_SECONDS_IF_TOO_LITTLE, _SECONDS_IF_TOO_MUCH = 3.0, 12.0
_TOO_LITTLE, _TOO_MUCH = 0.25, 1.4
"""The traced growth as a share of the measured growth."""
_ITERATIONS_TO_FILL_A_CACHE = 3_000
_STRIDES, _EXPENSIVE_SECONDS = 3, 5.0
_SAME_GROWTH = 0.05
"""A stride that traces the measured growth this closely leaves no room for a buffer's swing."""


class PythonFindings(NamedTuple):
    walked_all: bool
    iterations: int
    caps: list[Cap]
    allocations: list[Allocation]
    holders: list[HolderEvidence]


class _Origins(NamedTuple):
    """Where a sample of one holder's newest objects was made, and its length by then."""

    lines: tuple[Line, ...] = ()
    tensor_bytes: tuple[tuple[Line, int], ...] = ()
    known_leak: str | None = None
    length: int | None = None
    item_line: Line | None = None


def trace_python(
    loop: ExplainedLoop, rate: float, python_rate: float, measured_calls: int = 0
) -> PythonFindings:
    """`python_rate` is the part of `rate` that was measured in small Python objects."""
    most = most_iterations(2 * rate)
    # The holders come first, because a walk takes fifty times as long under tracemalloc.
    search, iterations = search_own_objects(loop, rate, most)
    early = [] if loop.host.is_job else search.result().holders
    # Some of them may be caches, which had filled by the time that the rate was measured.
    may_fill = sum(h.weight for h in early) > _TOO_MUCH * rate or len(early) > 1
    if may_fill and measured_calls > 3 * iterations:
        loop.advance(measured_calls * 2 // 3 - iterations, _SECONDS_IF_TOO_MUCH)
        search, iterations = search_own_objects(loop, rate, most)
    if search.arrives_soon():
        growth = search.result()
        loop.host.after_search(growth.caps, growth.held_rate)
        if loop.stride and not (growth.holders or python_rate):  # skip the slowest part
            return PythonFindings(growth.walked_all, iterations, growth.caps, [], [])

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
            in_tensors = sum(held.tensor_bytes for held in search.result().holders)
            allocations = _trace_in_rounds(loop, rate, in_tensors, most, done)
        origins = loop.host.read(lambda: _find_origins(loop, search.result()), list[_Origins])
        if loop.stride and done:
            allocations = _trace_strides(loop, rate, python_rate, done)
        if allocations is None:
            left = python_tracing.everything_left()

    growth = search.result()
    loop.host.after_search(growth.caps, growth.held_rate)
    found = origins.result() if origins else [_Origins()] * len(growth.holders)
    if not done:  # a holder that gained nothing in a part of a round has not been seen to stop
        found = [origin._replace(length=None) for origin in found]
    if allocations is None:
        allocations = _from_surest_holder(loop, growth, found, left)
    allocations = list(map(loop.located, allocations))
    holders = [
        _traced(loop, *pair, allocations) for pair in zip(growth.holders, found, strict=True)
    ]
    digests = {held.digest for held in holders}
    holders += [replace(held, lasts=False) for held in early if held.digest not in digests]
    return PythonFindings(growth.walked_all, iterations, growth.caps, allocations, holders)


def _traced(
    loop: ExplainedLoop, held: HolderEvidence, origin: _Origins, allocations: list[Allocation]
) -> HolderEvidence:
    """`allocations` are those that kept growing."""
    # A name that was bound to a larger object once is not to be blamed for a known leak's line.
    steady = {a.line for a in allocations if held.rebound_gain is None or not a.known}
    # A tensor that replaces a smaller one leaves no Python object behind, so no line grows.
    is_rebound = held.rebound_gain is not None and len(origin.tensor_bytes) == 1
    lines = tuple(line for line in origin.lines if line in steady or is_rebound)
    has_stopped = (held.holder.items_per_iteration or 0) >= 1 and origin.length == held.length
    # A library has many lists whose lengths come and go, such as the batches of one step.
    # A module gains names once, when a part of the script first runs.
    is_unsure = held.holder.library or len(held.holder.path) == 1
    is_unsure = is_unsure and held.is_container and origin.length is not None
    is_unsure = is_unsure and (origin.length or 0) <= (held.length or 0)
    entry, total = loop.catalogue.held_by(held.holder.kind), sum(dict(origin.tensor_bytes).values())
    files = dict.fromkeys(file for file, _ in lines if held.can_empty and not held.holder.library)
    reader = line_that_reads_at_epoch_end(held.holder.path[-1], files)
    emptier = line_that_empties(held.holder.path[-1], lines[0]) if files else None
    return replace(
        held,
        holder=replace(held.holder, emptied_at=site_at(emptier, 0) if emptier else None),
        lines=lines,
        # Objects from lines that no longer grow are a buffer, or a cache that has filled.
        lasts=held.lasts and not is_unsure and bool(lines or not (origin.lines or has_stopped)),
        made_by=entry.name if entry else origin.known_leak,
        tensor_lines=tuple(
            (line, held.tensor_bytes * size / total)
            for line, size in origin.tensor_bytes
            if line in lines
        ),
        items_made_at=site_at(origin.item_line, 0) if origin.item_line else None,
        read_at_epoch_end=site_at(reader, 0) if reader and not emptier else None,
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
    held, origin = surest[0]
    rate = held.weight - (held.tensor_bytes if origin.tensor_bytes else 0)
    # A framework's holder is known by the stacks that fill it, and its objects are not looked at.
    entry = loop.catalogue.held_by(held.holder.kind)
    known = [each for each in left if entry and loop.catalogue.match(each) is entry]
    if total := sum(each.bytes_per_iteration for each in known):
        return [
            Allocation(rate * each.bytes_per_iteration / total, 0, each.stack) for each in known
        ]
    shared_out = [Allocation(rate / len(origin.lines), 0, (line,)) for line in origin.lines]
    return shared_out or [Allocation(rate, 0, ())]


def _trace_strides(
    loop: ExplainedLoop, rate: float, python_rate: float, done: int
) -> list[Allocation] | None:
    """A few strides of a warm loop. In a job, they may end at any moment."""
    # There is none before the first stride: what each iteration replaces would seem to have grown.
    snapshots, started = [_snapshot(loop, done)], time.monotonic()
    found: list[Allocation] | None = None
    with contextlib.suppress(RoundsEnded):
        while len(snapshots) < _STRIDES:
            done += loop.advance(loop.stride, float("inf"))
            snapshots.append(_snapshot(loop, done))
            found = python_tracing.steady_growth(snapshots)
            if abs(sum(a.bytes_per_iteration for a in found) - rate) < _SAME_GROWTH * rate:
                return found
            # Far more than was measured is memory that stays for one more iteration, as an
            # old model does. Another stride tells it from the leak.
            small = sum(a.bytes_per_iteration for a in found if a.small_object)
            if time.monotonic() - started > _EXPENSIVE_SECONDS and small < 3 * python_rate:
                return found
    return found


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
    loop.host.begin_round()  # adding up the traces may take longer than a job waits
    return python_tracing.snapshot(iteration)


def _find_origins(loop: ExplainedLoop, growth: HeapGrowth) -> list[_Origins]:
    return [
        _Origins()
        if loop.catalogue.held_by(held.holder.kind)
        # By its path, because the name may be bound to another object by now.
        else _origins_below(follow(loop.roots(), held.holder.expression), loop)
        for held in growth.holders
    ]


def _origins_below(holder: object, loop: ExplainedLoop) -> _Origins:
    lines: dict[Line, None] = {}
    entries: Counter[str | None] = Counter()
    tensors: Counter[Line] = Counter()
    started: list[Line] = []
    for item, stack in python_tracing.origins_below(holder):
        if line := loop.code.charge(stack):
            lines[line] = None
            if is_a_task_or_thread(item):  # a library may hold it only through what it waits for
                started.append(line)
            entry = loop.catalogue.match(Allocation(0, 0, stack))
            entries[entry.name if entry else None] += 1
            if (tensor := loop.objects.describe_tensor(item)) and tensor[1]:
                tensors[line] += tensor[1]
    commonest = max(entries, key=entries.__getitem__, default=None)
    length, item_line = containers.length(holder), next(iter([*started, *lines]), None)
    return _Origins(tuple(lines), tuple(tensors.items()), commonest, length, item_line)
