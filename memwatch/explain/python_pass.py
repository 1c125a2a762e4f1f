"""The first look at a leak: Python's allocations, and the user's objects that keep them."""

import gc
import time
from collections import Counter
from dataclasses import dataclass

from memwatch.explain import catalogue, containers, python_tracing
from memwatch.explain.allocations import Advance, Allocation, most_iterations
from memwatch.explain.framework import Framework
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.holders import Growing, HolderSearch, describe
from memwatch.explain.leaks import Held
from memwatch.explain.user_code import Line, UserCode
from memwatch.probes.python_heap import settle
from memwatch.result import Grower

_FIRST_ROUND_SECONDS = 0.5
_FIRST_ROUND_ITERATIONS = 600
_PATIENT_SECONDS = 3.0
_LONGEST_SECONDS = 12.0
_FEWEST_ITERATIONS = 6
_WALK_SECONDS = 5.0
_WHOLE_WALK_SECONDS = 15.0
_SAMPLED_OBJECTS = 400
_UNDERSHOOT, _OVERSHOOT = 0.25, 1.4


@dataclass(frozen=True)
class Scene:
    """The step that is being explained, and the means to run and read it."""

    step: object
    advance: Advance
    code: UserCode
    framework: Framework

    def walk(self, *, libraries: bool = False) -> HeapTree:
        seconds = _WHOLE_WALK_SECONDS if libraries else _WALK_SECONDS
        return HeapTree(self.step, self.code, self.framework, seconds, libraries=libraries)


@dataclass(frozen=True)
class PythonFindings:
    allocations: list[Allocation]
    held: list[Held]
    tensor_bytes: dict[Line, float]
    """The data of the tensors that holders gained, an iteration, by the line that made them."""
    walked_all: bool
    iterations: int


def trace_python(scene: Scene, rate: float) -> PythonFindings:
    """Trace in doubling rounds until the traced growth is about the measured one.

    More means that some cache is still filling, and would be taken for the leak. Less may mean
    that the leak comes only on rare calls, but is more often native, so it gets little time.
    """
    most = most_iterations(2 * rate)
    started = time.monotonic()
    with python_tracing.tracing():
        done = scene.advance(min(most, _FIRST_ROUND_ITERATIONS), _FIRST_ROUND_SECONDS)
        while True:
            began = time.monotonic()
            third = max(_FEWEST_ITERATIONS, min(done, most)) // 3
            findings = _round(scene, third)
            done += 3 * third
            traced = sum(allocation.bytes_per_iteration for allocation in findings.allocations)
            traced += sum(findings.tensor_bytes.values())
            if _UNDERSHOOT * rate <= traced <= _OVERSHOOT * rate or done > 4 * most:
                return findings
            now = time.monotonic()
            after_another = now - started + 2 * (now - began)
            if after_another > (_LONGEST_SECONDS if traced > rate else _PATIENT_SECONDS):
                return findings


def _round(scene: Scene, third: int) -> PythonFindings:
    before = scene.walk().census()
    snapshots = [python_tracing.snapshot(0)]
    for part in (1, 2, 3):
        scene.advance(third, float("inf"))
        snapshots.append(python_tracing.snapshot(part * third))
    allocations = python_tracing.steady_growth(snapshots)
    steady_lines = {scene.code.charge(allocation.stack) for allocation in allocations}
    tree = scene.walk()
    held = []
    tensor_bytes: dict[Line, float] = {}
    for growing in HolderSearch(tree, before, 3 * third, scene.framework).find():
        found, tensors = _traced_back(growing, scene)
        # Objects from lines that do not grow are a buffer that happens to be fuller just now.
        if found.lines & steady_lines or not found.lines:
            found.lines &= steady_lines
            held.append(found)
            for line in found.lines & tensors.keys():
                tensor_bytes[line] = tensor_bytes.get(line, 0) + tensors[line] / (3 * third)
    return PythonFindings(allocations, held, tensor_bytes, tree.complete, 3 * third)


def _traced_back(growing: Growing, scene: Scene) -> tuple[Held, dict[Line, float]]:
    """Where a holder's new objects were made, and the tensor data that each line gave it."""
    held = Held(growing.holder, growing.grows, growing.bytes_per_iteration)
    # An odd stride, so that it does not fall in step with pairs of keys and values.
    stride = max(1, len(growing.new_objects) // _SAMPLED_OBJECTS) | 1
    entries: Counter[str | None] = Counter()
    tensors: dict[Line, float] = {}
    for value, _ in growing.new_objects[::stride]:
        stack = python_tracing.origin(value)
        if line := scene.code.charge(stack):
            held.lines.add(line)
            entry = catalogue.match(Allocation(0, 0, stack))
            entries[entry.name if entry else None] += 1
            if tensor := scene.framework.describe_tensor(value):
                tensors[line] = tensors.get(line, 0) + tensor[1] * stride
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
