"""How much tracing may slow a job down."""

from typing import NamedTuple

from memwatch import clock
from memwatch.agent.job.loop import JobLoop
from memwatch.probes.status import seconds_waited_for_a_core

_LEAST_SECONDS, _SHARE_OF_THE_JOB = 8.0, 0.03
"""All tracing together may cost the job this many seconds, plus this share of its time so far."""


class _Pass(NamedTuple):
    loop: JobLoop
    pace: float
    iteration: int
    started: float
    processor: float
    busy: float


class TracingBudget:
    def __init__(self, job_started: float) -> None:
        self._job_started = job_started
        self._spent = 0.0
        self._running: _Pass | None = None

    @property
    def seconds(self) -> float:
        return _LEAST_SECONDS + _SHARE_OF_THE_JOB * (clock.now() - self._job_started)

    @property
    def is_spent(self) -> bool:
        return self._spent + self._running_cost() > self.seconds

    def start(self, loop: JobLoop, pace: float) -> None:
        """`pace` is the time that one iteration takes when it is not traced."""
        times = clock.now(), clock.processor_seconds(), _busy_seconds()
        self._running = _Pass(loop, pace, loop.count, *times)

    def stop(self) -> None:
        cost, ended, self._running = self._running_cost(), self._running, None
        if ended and ended.loop.unit == "second":
            # That cost was only a bound. All of it would leave no time for a loop that comes later.
            cost = min(cost, clock.processor_seconds() - ended.processor)
        self._spent += cost

    def _running_cost(self) -> float:
        """The time that the iterations took beyond their usual time."""
        if (running := self._running) is None:
            return 0.0
        loop = running.loop
        # Seconds do not slow down, so the time in which the job did not rest is the only bound.
        usual = 0 if loop.unit == "second" else (loop.count - running.iteration + 1) * running.pace
        lost = clock.now() - running.started - usual
        return max(0.0, min(lost, _busy_seconds() - running.busy))


def _busy_seconds() -> float:
    """On a busy machine, tracing costs the job its waits for a core too."""
    return clock.processor_seconds() + seconds_waited_for_a_core()
