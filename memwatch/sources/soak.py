"""One worker's part in a soak as a source of events: slices of steps, with a sample after each."""

import math
import time
from collections.abc import Callable

from memwatch.agent.schedule import LONGEST_GAP_SECONDS, Schedule
from memwatch.agent.steps import soak as in_worker
from memwatch.agent.steps.worker_session import STEP_LOOP
from memwatch.judge.performance import Speeds
from memwatch.model import Plan
from memwatch.model.events import Event, LoopEnded, LoopStarted, Sampled, Soaked, Versions
from memwatch.model.latencies import Slice
from memwatch.sources.steps import OnProgress
from memwatch.sources.workers import RemoteStep

_SAMPLING_SHARE = 0.01
"""A soak reports its speed, so its samples should take little of its time."""
_FEWEST_SLICES = 40


class SoakSource:
    def __init__(
        self, plan: Plan, index: int, emit: Callable[[Event], None], on_progress: OnProgress
    ) -> None:
        """`index` is the worker's place in its cluster. Worker 0 decides the number of steps."""
        self._plan, self._index, self._emit, self._on_progress = plan, index, emit, on_progress
        self._in_lockstep = plan.strategy == "multi-worker"
        longest = min(LONGEST_GAP_SECONDS, plan.seconds / _FEWEST_SLICES)
        self._schedule, self._speeds = Schedule(_SAMPLING_SHARE, longest), Speeds()
        self._steps = 0
        self._pace, self._sample_cost = math.inf, 0.0

    def run(self, step: RemoteStep) -> None:
        self._emit(Versions(step.environment()))
        self._emit(LoopStarted(STEP_LOOP, "step", self._description(), step.instrument))
        try:
            self._sample(step, 0)
            last = self._run_slice(
                step, 1, 0
            )  # it traces and compiles, so the time starts after it
            started = time.monotonic()
            while last.steps:
                self._sample(step, time.monotonic() - started)
                last = self._run_slice(step, *self._next_slice(time.monotonic() - started))
        finally:
            replicas = self._plan.replicas if self._plan.strategy == "mirrored" else 1
            examples = self._plan.batch_size and self._plan.batch_size * replicas
            self._emit(Soaked(self._plan, self._speeds.performance(examples)))
        self._emit(LoopEnded(STEP_LOOP))
        self._emit(Versions(step.environment()))

    def _next_slice(self, elapsed: float) -> tuple[int, float]:
        plan = self._plan
        steps_left, seconds_left = (
            (plan.iterations or math.inf) - self._steps,
            plan.seconds - elapsed,
        )
        if seconds_left <= 0 or steps_left <= 0:
            return 0, 0
        steps, seconds = self._schedule.next_gap(self._steps, elapsed, self._sample_cost)
        seconds = min(seconds, seconds_left)
        # Workers in lockstep cannot stop by the clock, so their time becomes a count.
        in_time = seconds / self._pace if self._in_lockstep else math.inf
        return max(1, int(min(steps, steps_left, in_time))), seconds

    def _run_slice(self, step: RemoteStep, steps: int, seconds: float) -> Slice:
        if self._in_lockstep:
            steps, seconds = 0 if self._index else steps, math.inf
        done = step.worker.call(in_worker.run_slice, steps, seconds)
        if done.steps:
            self._speeds.add(done)
            self._steps += done.steps
            self._pace = max(1e-9, done.seconds / done.steps)
        return done

    def _sample(self, step: RemoteStep, elapsed: float) -> None:
        started = time.monotonic()
        sample = step.sample()
        self._sample_cost = time.monotonic() - started
        self._emit(Sampled(STEP_LOOP, sample))
        share = max(elapsed / self._plan.seconds, self._steps / (self._plan.iterations or math.inf))
        self._on_progress(self._steps, min(1.0, share), sample)

    def _description(self) -> str:
        plan = self._plan
        batches = f" on batches of {plan.batch_size:,}" if plan.batch_size else ""
        strategy = "" if plan.strategy == "default" else f", {plan.strategy} over {plan.replicas}"
        return f"steps{batches}{strategy}"
