"""One worker's part in a soak: slices of steps, with a sample after each."""

import math
import random
import time

from msgspec.structs import replace

from memwatch.model import Diagnosis, Plan
from memwatch.model.events import Capped, Explained, Found, Left, Sampled, Soaked, Versions
from memwatch.monitor.bench import Bench
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import RemoteSubject
from memwatch.recording.conclusion import conclude
from memwatch.recording.file import Recording
from memwatch.soak import in_worker
from memwatch.soak.latencies import Slice
from memwatch.soak.performance import Speeds

_LOOP = 1
_SLICES = 40
_LONGEST_SLICE_SECONDS = 15.0
_MOST_GROWTH = 8  # of one slice over the last, while the pace is still a guess


class WorkerSoak:
    def __init__(self, plan: Plan, index: int, recording: Recording, observer: Observer) -> None:
        self.index, self.recording = index, recording
        self.name = recording.journal.began.name
        self._plan, self._observer = plan, observer
        self._in_lockstep = plan.strategy == "multi-worker"
        self._speeds = Speeds()
        self._steps = 0
        self._pace = math.inf
        # Uneven slices, so that no cycle in the step can keep in time with the samples.
        self._jitter = random.Random(0)

    def measure(self, subject: RemoteSubject) -> None:
        self.recording.add(Versions(subject.environment))
        self.recording.add(Found(_LOOP, "step", self._description(), subject.instrument))
        try:
            self._sample(subject, 0)
            last = self._run(subject, 1, 0)  # it traces and compiles, so the time starts after it
            started = time.monotonic()
            while last.steps:
                self._sample(subject, time.monotonic() - started)
                left = self._plan.seconds - (time.monotonic() - started)
                last = self._run(subject, *self._next_slice(last, left))
        finally:
            replicas = self._plan.replicas if self._plan.strategy == "mirrored" else 1
            examples = self._plan.batch_size and self._plan.batch_size * replicas
            self.recording.add(Soaked(self._plan, self._speeds.performance(examples)))
        self.recording.add(Left(_LOOP))

    def explain(self, subject: RemoteSubject) -> None:
        """The workers of a cluster take turns, since each needs the others to step with it."""
        journal, worker = self.recording.journal, subject.worker
        if conclude(journal).verdict == "leak":
            self.recording.add(Capped(_LOOP, self._steps, worker.call(Bench.weigh_caps)))
        result = conclude(journal)
        for turn in range(self._plan.replicas if self._in_lockstep else 1):
            if turn == self.index and result.verdict == "leak" and journal.began.explains:
                self._observer.judged(result)
                self._observer.busy_with(self.name, "explaining")
                started = time.monotonic()
                unfinished = Diagnosis(missing=["the explanation did not finish"])
                self.recording.add(Explained(_LOOP, unfinished))
                diagnosis = worker.call(in_worker.explain, result)
                seconds = time.monotonic() - started
                self.recording.add(Explained(_LOOP, replace(diagnosis, seconds=seconds)))
            worker.call(in_worker.follow)

    def _next_slice(self, last: Slice, seconds_left: float) -> tuple[int, float]:
        plan, jitter = self._plan, self._jitter.uniform(0.7, 1.3)
        steps_left = (plan.iterations or math.inf) - self._steps
        if seconds_left <= 0 or steps_left <= 0:
            return 0, 0
        seconds = min(seconds_left, jitter * min(_LONGEST_SLICE_SECONDS, plan.seconds / _SLICES))
        steps = min(steps_left, jitter * (plan.iterations or 1 << 60) / _SLICES)
        if self._in_lockstep:
            steps = min(steps, seconds / self._pace, _MOST_GROWTH * last.steps)
        return max(1, int(steps)), seconds

    def _run(self, subject: RemoteSubject, steps: int, seconds: float) -> Slice:
        if self._in_lockstep:
            steps, seconds = 0 if self.index else steps, math.inf
        done = subject.worker.call(in_worker.run_slice, steps, seconds)
        if done.steps:
            self._speeds.add(done)
            self._steps += done.steps
            self._pace = max(1e-9, done.seconds / done.steps)
        return done

    def _sample(self, subject: RemoteSubject, elapsed: float) -> None:
        sample = subject.sample()
        self.recording.add(Sampled(_LOOP, sample))
        share = max(elapsed / self._plan.seconds, self._steps / (self._plan.iterations or math.inf))
        self._observer.progressed(self.name, self._steps, min(1.0, share), sample)

    def _description(self) -> str:
        plan = self._plan
        batches = f" on batches of {plan.batch_size:,}" if plan.batch_size else ""
        strategy = "" if plan.strategy == "default" else f", {plan.strategy} over {plan.replicas}"
        return f"steps{batches}{strategy}"
