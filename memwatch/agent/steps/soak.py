"""What a soak asks of a worker. Each function takes that worker's session.

In a cluster, all workers must take the same number of steps or their collectives hang. So one
worker is told each count, and the others are told 0 and get the count from it.
"""

import contextlib
import itertools
import math
import time
from typing import NamedTuple, cast

from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.frameworks.tensorflow_support.models import TracedModel
from memwatch.frameworks.tensorflow_support.placement import cluster_strategy, gpu_count
from memwatch.frameworks.tensorflow_support.sizing import ModelSize, size_of, without_allocating
from memwatch.model import Result
from memwatch.model.latencies import Slice, bucket_of
from memwatch.model.targets import Builtin, Target, Workload
from memwatch.probes.process import read_process


class Survey(NamedTuple):
    size: ModelSize | None
    """Returns None if the target is a step and not a model."""
    bare_process: int
    gpus: int
    has_own_strategy: bool


def survey(session: WorkerSession, target: Target, workload: Workload) -> Survey:
    bare_process = read_process().private
    # Built-in models can be built without values, so one that is too large is never allocated.
    is_ours = isinstance(target, Builtin) and target.name.startswith("models.")
    session.place(workload)
    session.load(target)
    with without_allocating() if is_ours else contextlib.nullcontext():
        session.prepare()
        size = size_of(cast(TracedModel, session.model)) if session.model else None
    return Survey(size, bare_process, gpu_count(), cluster_strategy() is not None)


def run_slice(session: WorkerSession, steps: int, seconds: float) -> Slice:
    """Times each step. An empty slice means that the leader has finished."""
    steps = session.placement.total(steps)
    step, clock, buckets = session.runner.call, time.perf_counter, dict[int, int]()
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
    done = Slice(before - started, list(buckets.items()))
    session.runner.count(done.steps, done.seconds)
    return done


def explain(session: WorkerSession, result: Result) -> None:
    """Explains this worker's leak, while it leads the cluster."""

    def advance(iterations: int, seconds: float) -> int:
        if iterations <= 0:
            return 0
        count = max(1, int(min(iterations, seconds / result.pace)))
        return session.runner.advance(session.placement.total(count), math.inf)

    session.explain_with(result, advance)


def follow(session: WorkerSession) -> None:
    """Steps with the leader until no worker names a count. A leader calls it to end its turn."""
    while steps := session.placement.total(0):
        session.runner.advance(steps, math.inf)
