"""A step as a source of events: epochs of iterations, with a sample after each."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Protocol

from memwatch.agent.environment import describe_environment
from memwatch.agent.schedule import Schedule
from memwatch.agent.steps.worker_session import STEP_LOOP
from memwatch.judge.stopping import StoppingRule
from memwatch.judge.thresholds import AMPLE_LEVEL_ITERATIONS
from memwatch.model import Cap, Instrument, Sample
from memwatch.model.events import LoopEnded, LoopStarted, Noted, Sampled, Started
from memwatch.model.journal import Journal
from memwatch.model.options import DEFAULT_EPOCHS, Options
from memwatch.model.series import CAPACITY, Series
from memwatch.probes.room import find_limit

OnProgress = Callable[[int, float, Sample], None]
"""Takes the iterations done, the share of the plan or budget that is used, and the last sample."""

_SAMPLING_SHARE = 0.25
"""Samples may take this share of the time. The step is ours to run, so it need not be small."""
_EPOCHS_PER_CHECK = 3
_SLICE_SECONDS = 0.5
_BUDGET_SHARE_OF_FIXED_EPOCHS = 1 / 4
_STOPPED_EARLY = (
    "the run was stopped early, before it used too much of the machine; "
    "a pool or cache of that size would look the same"
)


class MeasuredStep(Protocol):
    @property
    def instrument(self) -> Instrument: ...

    def advance(self, iterations: int, seconds: float) -> int:
        """Calls the step that many times, or until the time is up. Returns how many ran."""

    def sample(self) -> Sample:
        """Ends an epoch."""

    def not_counted(self) -> contextlib.AbstractContextManager[None]:
        """What the caller allocates within this is not counted as the step's."""

    def find_caps(self, rate: float) -> list[Cap]: ...


def step_journal(name: str, options: Options) -> Journal:
    """It keeps the sample of every epoch that was asked for."""
    started = Started.of("steps", name, options, describe_environment(), find_limit(None))
    return Journal(started, max(CAPACITY, (options.epochs or 0) + 1))


class StepSource:
    """Writes to the journal as it goes, so the samples remain if the step fails."""

    def __init__(
        self,
        step: MeasuredStep,
        journal: Journal,
        rule: StoppingRule,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._step, self._journal, self._rule, self._on_progress = step, journal, rule, on_progress
        self._epochs = options.epochs or (DEFAULT_EPOCHS if options.iterations else None)
        self._iterations = options.iterations
        self._done = 0
        self._started = time.monotonic()

    def run(self) -> None:
        self._journal.add(LoopStarted(STEP_LOOP, "iteration", "calls", self._step.instrument))
        if self._epochs:
            self._run_fixed(self._epochs)
        else:
            self._run_until_clear()
        self._journal.add(LoopEnded(STEP_LOOP))

    def _run_fixed(self, epochs: int) -> None:
        self._iterations = self._iterations or self._epoch_that_fits(epochs)
        self._sample()
        for _ in range(epochs):
            self._run_epoch(self._iterations)

    def _epoch_that_fits(self, epochs: int) -> int:
        """The iterations per epoch, from the time that some calls take."""
        self._step.advance(1, 0)  # the first call traces and imports
        started = time.monotonic()
        timed = self._step.advance(10_000, 0.1)
        cost = (time.monotonic() - started) / timed
        fitting = _BUDGET_SHARE_OF_FIXED_EPOCHS * self._rule.budget / cost
        longest = max(self._rule.budget, self._rule.longest) / cost
        return max(1, round(max(fitting, min(AMPLE_LEVEL_ITERATIONS, longest)) / epochs))

    def _run_until_clear(self) -> None:
        schedule, series = Schedule(_SAMPLING_SHARE), self._journal.loops[0, STEP_LOOP].series
        self._sample()
        self._run_epoch(1)
        self._started, warm, epochs = time.monotonic(), self._latest, 0
        while deadline := self._deadline(series):
            in_step = self._latest.seconds - warm.seconds
            iterations, _ = schedule.next_gap(self._done, in_step, self._sample_cost)
            self._run_epoch(iterations, deadline)
            epochs += 1
            if epochs % _EPOCHS_PER_CHECK or not self._rule.may_be_met(
                warm, self._latest, self._elapsed
            ):
                continue
            with self._step.not_counted():
                is_met = self._rule.is_met(series.samples(), self._step.instrument, self._elapsed)
            if is_met:
                if self._rule.is_out_of_room(warm, self._latest):
                    self._journal.add(Noted(_STOPPED_EARLY))
                return

    def _deadline(self, series: Series) -> float | None:
        """When the next epoch has to end, or None if the time is up."""
        rule = self._rule
        if self._elapsed < rule.budget:
            return self._started + rule.budget
        with self._step.not_counted():
            goes_on = rule.stretches(series.samples(), self._step.instrument, self._elapsed)
        return self._started + rule.longest if goes_on else None

    def _run_epoch(self, iterations: int, deadline: float = math.inf) -> None:
        # It runs in slices, so that a long epoch shows progress and can be told from a hang.
        end = self._done + iterations
        while True:
            self._done += self._step.advance(end - self._done, _SLICE_SECONDS)
            if self._done == end or time.monotonic() > deadline:
                break
            self._report()
        self._sample()

    def _sample(self) -> None:
        started = time.monotonic()
        self._latest = self._step.sample()
        self._sample_cost = time.monotonic() - started
        self._journal.add(Sampled(STEP_LOOP, self._latest))
        self._report()

    def _report(self) -> None:
        if self._on_progress:
            if self._epochs and self._iterations:
                share = self._done / (self._epochs * self._iterations)
            else:
                share = self._elapsed / self._rule.budget
            self._on_progress(self._done, min(1.0, share), self._latest)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._started
