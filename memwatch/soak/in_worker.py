"""What a soak asks of a worker. Each function takes that worker's bench.

In a cluster, all workers must take the same number of steps or their collectives hang. So one
leads, by naming each count, and the others follow by naming 0.
"""

import contextlib
import itertools
import math
import time
from typing import NamedTuple

from memwatch.adapter.placement import cluster_strategy, gpu_count
from memwatch.adapter.sizing import ModelSize, size_of, without_allocating
from memwatch.model import Diagnosis, Result
from memwatch.monitor.bench import Bench
from memwatch.probes.process import read_process
from memwatch.soak.latencies import Slice, bucket_of
from memwatch.targets.targets import Builtin, Target
from memwatch.targets.workload import Workload


class Survey(NamedTuple):
    size: ModelSize | None
    """None where the target is a step."""
    bare_process: int
    gpus: int
    has_own_strategy: bool


def survey(bench: Bench, target: Target, workload: Workload) -> Survey:
    bare_process = read_process().private
    # Ours are known to build without values, so that one too large for the machine is never made.
    is_ours = isinstance(target, Builtin) and target.name.startswith("models.")
    bench.place(workload)
    bench.load(target)
    with without_allocating() if is_ours else contextlib.nullcontext():
        bench.prepare()
        size = size_of(bench.model) if bench.model else None
    return Survey(size, bare_process, gpu_count(), cluster_strategy() is not None)


def run_slice(bench: Bench, steps: int, seconds: float) -> Slice:
    """Times each step. An empty slice means that the leader has finished."""
    steps = bench.placement.total(steps)
    step, clock, buckets = bench.step, time.perf_counter, dict[int, int]()
    started = before = clock()
    deadline = started + seconds
    for _ in itertools.repeat(None, steps):
        step()
        now = clock()
        bucket = bucket_of(now - before)
        buckets[bucket] = buckets.get(bucket, 0) + 1
        before = now
        if now > deadline:
            break
    done = Slice(before - started, buckets)
    bench.subject.count(done.steps, done.seconds)
    return done


def explain(bench: Bench, result: Result) -> Diagnosis:
    """As the leader."""

    def advance(iterations: int, seconds: float) -> int:
        if iterations <= 0:
            return 0
        count = max(1, int(min(iterations, seconds / result.pace)))
        return bench.subject.advance(bench.placement.total(count), math.inf)

    explainer = bench.inspection.explainer(result, advance)
    explainer.look_at_python()
    return explainer.look_at_native()


def follow(bench: Bench) -> None:
    """Until no worker names a count. A leader calls it too, to end its turn."""
    while steps := bench.placement.total(0):
        bench.subject.advance(steps, math.inf)
