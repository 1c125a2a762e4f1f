"""The tasks of a pool's worker as a loop."""

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.loop import JobLoop

_SLOW_TASK_SECONDS = 0.5
"""Slower tasks are too few to trace, so seconds are still counted beside them."""


class TaskCounter:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.forget()

    def forget(self) -> None:
        """A forked child counts its own tasks."""
        self._loop: JobLoop | None = None
        self._received_at = 0.0

    def count(self) -> None:
        agent, loop, now = self._agent, self._loop, self._agent.seconds
        if loop is None:
            self._loop = agent.new_loop("task", "tasks that the worker received")
            agent.join()
        else:
            loop.replaces_seconds = now - self._received_at < _SLOW_TASK_SECONDS
            agent.count(loop)
        self._received_at = now
