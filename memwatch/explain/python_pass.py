"""The first look at a leak: Python's allocations, and the user's objects that keep them."""

import contextlib
import gc
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from memwatch.explain import catalogue, containers, python_tracing
from memwatch.explain.allocations import Allocation, LoopEnded, most_iterations
from memwatch.explain.holders import Growing, HolderSearch, describe
from memwatch.explain.leaks import Held
from memwatch.explain.paths import follow
from memwatch.explain.scene import Scene
from memwatch.explain.user_code import Line
from memwatch.model import Grower
from memwatch.probes.python_heap import settle

_ROUND_SECONDS = 0.5
_HOLDER_ITERATIONS = 3_000
_FIRST_ROUND_ITERATIONS = 600
_PATIENT_SECONDS = 3.0
_LONGEST_SECONDS = 12.0
_FEWEST_ITERATIONS = 6
_LEAST_REBOUND_SHARE = 0.02
_STRIDES, _COSTLY_SECONDS = 3, 5.0
_UNDERSHOOT, _OVERSHOOT = 0.25, 1.4


@dataclass(frozen=True)
class PythonFindings:
    allocations: list[Allocation]
    held: list[Held]
    tensor_bytes: dict[Line, float]
    """The data of the tensors that holders gained, an iteration, by the line that made them."""
    walked_all: bool
    iterations: int


def trace_python(scene: Scene, rate: float, python_rate: float) -> PythonFindings:
    """`python_rate` is the part of `rate` that was measured in small Python objects."""
    most = most_iterations(2 * rate)
    # Holders first: under tracemalloc, a walk takes fifty times as long.
    before = scene.walk().census()
    with python_tracing.building_line_tables():
        iterations = scene.round(min(most, _HOLDER_ITERATIONS), _ROUND_SECONDS, _FEWEST_ITERATIONS)
    tree = scene.walk()
    walked_all = tree.complete
    candidates = [
        growing
        for growing in HolderSearch(tree, before, iterations, scene.framework).find()
        # A model that is built anew each time, and a few bytes larger by chance, holds no leak.
        if growing.rebound_gain is None or growing.rebound_gain > _LEAST_REBOUND_SHARE * rate
    ]
    del tree, before
    if scene.stride and not (candidates or python_rate):  # spare the job the slowest part
        return PythonFindings([], [], {}, walked_all, iterations)
    roots = scene.roots()

    held = []
    tensor_bytes: dict[Line, float] = defaultdict(float)
    with python_tracing.tracing():
        if scene.stride:
            allocations = _trace_strides(scene, candidates, python_rate)
        else:
            in_tensors = sum(candidate.tensor_bytes for candidate in candidates)
            allocations = _trace_in_rounds(scene, rate, in_tensors, most)
        steady_lines = {scene.code.charge(allocation.stack) for allocation in allocations}
        for growing in candidates:
            # By its path, since the name may be bound to another object by now.
            value = follow(roots, growing.holder.expression)
            found, tensors = _traced_back(growing, growing.value if value is None else value, scene)
            # Objects from lines that no longer grow are a buffer, or a cache that has filled.
            if found.lines & steady_lines or not found.lines:
                found.lines &= steady_lines
                held.append(found)
                for line in found.lines & tensors.keys():
                    tensor_bytes[line] += growing.tensor_bytes * tensors[line] / tensors.total()
    return PythonFindings(allocations, held, dict(tensor_bytes), walked_all, iterations)


def _trace_strides(scene: Scene, candidates: list[Growing], python_rate: float) -> list[Allocation]:
    """A few strides of a warm loop. In a job, they may end at any moment."""
    snapshots, started = [], time.monotonic()
    with contextlib.suppress(LoopEnded):
        # Not before the first stride: what is replaced each iteration would seem to have grown.
        done = 0
        for _ in range(_STRIDES):
            done += scene.advance(scene.stride, float("inf"))
            snapshots.append(python_tracing.snapshot(done))
            if len(snapshots) > 1 and time.monotonic() - started > _COSTLY_SECONDS:
                found = python_tracing.steady_growth(snapshots)
                # More than was measured is what lingers for an iteration, as an old model does.
                if sum(a.bytes_per_iteration for a in found if a.small_object) < 3 * python_rate:
                    return found
    if len(snapshots) > 1 or not candidates:
        return python_tracing.steady_growth(snapshots) if snapshots else []
    largest = candidates[0]
    lines, rate = _traced_back(largest, largest.value, scene)[0].lines, largest.bytes_per_iteration
    return [Allocation(rate / len(lines), 0, (line,)) for line in lines] or [
        Allocation(rate, 0, ())
    ]


def _trace_in_rounds(scene: Scene, rate: float, in_tensors: float, most: int) -> list[Allocation]:
    """Doubling rounds, until the traced growth is about the measured one.

    More means that some cache is still filling, and would be taken for the leak. Less may mean
    that the leak comes only on rare calls, but is more often native, so it gets little time.
    """
    started = time.monotonic()
    done = scene.advance(min(most, _FIRST_ROUND_ITERATIONS), _ROUND_SECONDS)
    while True:
        began = time.monotonic()
        third = max(_FEWEST_ITERATIONS, min(done, most)) // 3
        snapshots = [python_tracing.snapshot(0)]
        for part in (1, 2, 3):
            scene.advance(third, float("inf"))
            snapshots.append(python_tracing.snapshot(part * third))
        done += 3 * third
        allocations = python_tracing.steady_growth(snapshots)
        traced = sum(allocation.bytes_per_iteration for allocation in allocations)
        # Tensors beyond the measured rate are a cache's, whose Python halves are still traced.
        too_much = traced > _OVERSHOOT * rate or (
            in_tensors > _OVERSHOOT * rate and done < _HOLDER_ITERATIONS
        )
        if done > 4 * most or not (too_much or traced + in_tensors < _UNDERSHOOT * rate):
            return allocations
        now = time.monotonic()
        after_another = now - started + 2 * (now - began)
        if after_another > (_LONGEST_SECONDS if too_much else _PATIENT_SECONDS):
            return allocations


def _traced_back(growing: Growing, value: object, scene: Scene) -> tuple[Held, Counter[Line]]:
    """Where a sample of a holder's newest objects was made, and their tensor data by line."""
    held = Held(growing.holder, growing.grows, growing.bytes_per_iteration)
    entries: Counter[str | None] = Counter()
    tensors: Counter[Line] = Counter()
    held.entry = next((e for e in catalogue.entries() if e.holder == growing.holder.kind), None)
    if held.entry:
        return held, tensors
    for item, stack in python_tracing.origins_below(value):
        if line := scene.code.charge(stack):
            held.lines.add(line)
            entry = catalogue.match(Allocation(0, 0, stack))
            entries[entry.name if entry else None] += 1
            if (tensor := scene.framework.describe_tensor(item)) and tensor[1]:
                tensors[line] += tensor[1]
    commonest = max(entries, key=entries.__getitem__, default=None)
    held.entry = next((entry for entry in catalogue.entries() if entry.name == commonest), None)
    return held, tensors


def search_libraries(scene: Scene, iterations: int) -> tuple[list[Held], list[Grower], bool]:
    """Growing holders anywhere on the heap, the types that grew, and whether all was searched."""
    first = scene.walk(libraries=True)
    before, complete = first.census(), first.complete
    del first
    types_before = _tracked_types(scene)
    scene.advance(iterations, float("inf"))
    gained = (_tracked_types(scene) - types_before).most_common(3)
    grown = [Grower(what, count / iterations) for what, count in gained if count >= iterations / 2]
    tree = scene.walk(libraries=True)
    candidates = HolderSearch(tree, before, iterations, scene.framework).find()
    lengths = [containers.length(growing.value) for growing in candidates]
    scene.advance(iterations, float("inf"))
    held = [
        Held(growing.holder, growing.grows, growing.bytes_per_iteration)
        for growing, length in zip(candidates, lengths, strict=True)
        if length is None or (containers.length(growing.value) or 0) > length
    ]
    return held, grown, complete and tree.complete


def _tracked_types(scene: Scene) -> Counter[str]:
    settle()
    return Counter(describe(value, scene.framework)[0] for value in gc.get_objects())
