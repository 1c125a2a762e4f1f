"""The steps and epochs of training, from a trainer or from a script's own optimizers."""

from collections.abc import Callable, Hashable

from memwatch.agent.job.agent import Agent
from memwatch.frameworks.hooks import TrainingPlan

_MOST_REPEATS, _MOST_OPTIMIZERS = 12, 2048
"""A critic takes about five steps in a round, and each parameter may have its own optimizer."""


class Training:
    """The loops for one place in the script. A trainer starts them again each time that it runs."""

    def __init__(self, agent: Agent, name: str) -> None:
        self._agent = agent
        self.steps = agent.new_loop("step", f"steps of {name}")
        self.epochs = agent.new_loop("epoch", f"epochs of {name}")
        self.steps.trains = self.epochs.trains = True
        self._left: Callable[[], float | None] | None = None
        self._uncounted = 0
        self._left_at_the_step: float | None = None

    def begin(self, plan: TrainingPlan) -> None:
        for loop, first, last in ((self.steps, *plan[:2]), (self.epochs, *plan[2:])):
            self._agent.restart(loop, last - first if last and last > first else None)
            loop.first = first

    def begin_epochs(self, left: Callable[[], float | None]) -> None:
        """`left` gives the share of the first epoch that is still to come."""
        self._left, self.epochs.steps = left, 0
        self._agent.first_epoch_left = self._first_epoch_left
        self._agent.count(self.epochs, 0)

    def take_steps(self, steps: int) -> None:
        """They are counted when the next step begins. By then an episode's data has been freed."""
        self.count_steps()
        self._left_at_the_step, self._uncounted = self._first_epoch_left(), steps

    def count_steps(self) -> None:
        if self._uncounted:
            try:
                self._agent.count(self.steps, self._uncounted)
            finally:
                self._uncounted = 0

    def epoch_ends(self) -> None:
        steps = self.steps.count + self._uncounted
        if steps != self.epochs.steps:  # a pass without a step was a validation
            self._left, self.epochs.steps = None, steps
            self._agent.count(self.epochs)
            if self.epochs.count == 1:  # the next step shows what the first epoch has left
                self.steps.sample_soon(self._agent.seconds)

    def end(self, *, finished: bool) -> None:
        self._left = None
        for loop in (self.steps, self.epochs):
            self._agent.end_loop(loop, finished=finished)

    def planned_share_left(self) -> float:
        steps, epochs = self.steps.planned, self.epochs.planned
        return max(0.0, 1 - self.steps.count * epochs / steps) if steps and epochs else 0.0

    def _first_epoch_left(self) -> float | None:
        if not self._left:
            return None
        return self._left_at_the_step if self._uncounted else self._left()


class OptimizerRounds:
    """Several optimizers take turns, as in a GAN. One round of them is one step."""

    def __init__(self) -> None:
        self._members: set[Hashable] = set()
        self._turns: dict[Hashable, int] = {}

    def add(self, optimizer: Hashable) -> tuple[int, bool]:
        """How many steps begin here, and whether this optimizer was in the round before."""
        turns, is_known = self._turns.get(optimizer, 0), optimizer in self._members
        is_complete = turns and self._members <= self._turns.keys()
        is_overdue = turns >= _MOST_REPEATS or len(self._turns) >= _MOST_OPTIMIZERS
        if self._turns and not (is_complete or is_overdue):
            self._turns[optimizer] = turns + 1
            return 0, is_known
        self._members, self._turns = set(self._turns), {optimizer: 1}
        # If the others have stopped, each turn of this one was a step.
        return 1 if is_complete else max(1, turns), is_known
