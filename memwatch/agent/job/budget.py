"""How much tracing may slow a job down."""

from memwatch import clock
from memwatch.agent.job.loop import JobLoop
from memwatch.probes.status import seconds_waited_for_a_core

_LEAST_SECONDS, _SHARE_OF_THE_JOB = 8.0, 0.03
"""All tracing together may cost the job this many seconds, plus this share of its time so far."""


class TracingBudget:
    def __init__(self, job_started: float) -> None:
        self._job_started = job_started
        self._spent = 0.0
        self._running: tuple[JobLoop, float, int, float, float] | None = None

    @property
    def seconds(self) -> float:
        return _LEAST_SECONDS + _SHARE_OF_THE_JOB * (clock.now() - self._job_started)

    @property
    def is_spent(self) -> bool:
        return self._spent + self._running_cost() > self.seconds

    def start(self, loop: JobLoop, pace: float) -> None:
        """`pace` is the time that one iteration takes when it is not traced."""
        self._running = loop, pace, loop.count, clock.now(), _busy_seconds()

    def stop(self) -> None:
        self._spent += self._running_cost()
        self._running = None

    def _running_cost(self) -> float:
        """The time that the iterations took beyond their usual time."""
        if self._running is None:
            return 0.0
        loop, pace, count, started, busy = self._running
        # Seconds do not slow down, so the time in which the job did not rest is the only bound.
        usual = 0 if loop.unit == "second" else (loop.count - count + 1) * pace
        return max(0.0, min(clock.now() - started - usual, _busy_seconds() - busy))


def _busy_seconds() -> float:
    """On a busy machine, tracing costs the job its waits for a core too."""
    return clock.processor_seconds() + seconds_waited_for_a_core()
