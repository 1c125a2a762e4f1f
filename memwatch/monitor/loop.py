"""The measuring loop: epochs of iterations, with a sample after each."""

import random
import time
from collections.abc import Callable, Sequence

from memwatch.judge.verdict import judge
from memwatch.model import Cap, Result, Sample
from memwatch.model.sample_table import SampleTable
from memwatch.monitor.settings import DEFAULT_EPOCHS
from memwatch.monitor.stopping import StoppingRule, with_stop_note
from memwatch.monitor.subject import Subject

OnProgress = Callable[[int, float, Sample], None]
"""Takes the iterations done, the share of the plan or budget used, and the latest sample."""

_EPOCH_SHARE = 0.035  # about 20 samples each time the run doubles
_MOST_ADAPTIVE_EPOCHS = 2_000
_EPOCHS_PER_LOOK = 3
_SLICE_SECONDS = 0.5


class Loop:
    """Its samples stay readable after the subject fails."""

    def __init__(
        self,
        subject: Subject,
        rule: StoppingRule,
        epochs: int | None = None,
        iterations: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._subject, self._rule, self._on_progress = subject, rule, on_progress
        self._epochs = epochs or (DEFAULT_EPOCHS if iterations else None)
        self._iterations = iterations
        self._table = SampleTable((self._epochs or _MOST_ADAPTIVE_EPOCHS) + 1)
        self._done = 0
        self._started = time.monotonic()

    @property
    def samples(self) -> list[Sample]:
        return self._table.samples()

    def judged(self, name: str, caps: Sequence[Cap] = ()) -> Result:
        instrument, tolerance = self._subject.instrument, self._rule.tolerance
        result = judge(name, self.samples, instrument, tolerance=tolerance, caps=caps)
        return result if self._epochs else with_stop_note(result, self._rule)

    def run(self) -> None:
        if self._epochs:
            self._run_fixed(self._epochs)
        else:
            self._run_adaptive()

    def _run_fixed(self, epochs: int) -> None:
        self._iterations = self._iterations or self._epoch_that_fits(epochs)
        self._sample()
        for _ in range(epochs):
            self._run_epoch(self._iterations)

    def _epoch_that_fits(self, epochs: int) -> int:
        """Iterations an epoch, from their measured cost, to fill a quarter of the budget."""
        self._subject.advance(1, 0)  # the first call traces and imports
        started = time.monotonic()
        timed = self._subject.advance(10_000, 0.1)
        cost = (time.monotonic() - started) / timed
        return max(1, round(self._rule.budget / 4 / epochs / cost))

    def _run_adaptive(self) -> None:
        # Uneven epochs, so that no cycle in the step can keep in time with the samples.
        jitter = random.Random(0)
        self._sample()
        self._run_epoch(1)
        self._started = time.monotonic()
        size, first_seconds = 1, self._latest.seconds
        while self._elapsed < self._rule.budget and len(self._table) <= _MOST_ADAPTIVE_EPOCHS:
            self._run_epoch(size, self._started + self._rule.budget)
            if len(self._table) % _EPOCHS_PER_LOOK == 0:
                with self._subject.aside():
                    met = self._rule.is_met(self.samples, self._subject.instrument, self._elapsed)
                if met:
                    return
            # While a sample costs more than an epoch, epochs grow quickly.
            stepping = max(self._latest.seconds - first_seconds, 1e-6)
            share = min(0.25, max(_EPOCH_SHARE, self._sample_cost / stepping))
            size = max(1, round(self._done * share * jitter.uniform(0.6, 1.4)))

    def _run_epoch(self, iterations: int, deadline: float = float("inf")) -> None:
        # In slices, so that a long epoch shows progress and can be told from a hang.
        end = self._done + iterations
        while True:
            self._done += self._subject.advance(end - self._done, _SLICE_SECONDS)
            if self._done == end or time.monotonic() > deadline:
                break
            self._report()
        self._sample()

    def _sample(self) -> None:
        started = time.monotonic()
        self._latest = self._subject.sample()
        self._sample_cost = time.monotonic() - started
        self._table.append(self._latest)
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
