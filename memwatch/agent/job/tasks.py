"""The tasks of a worker as a loop."""

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.requests import RequestCounter
from memwatch.model.processes import ENGINE_TASKS

_SLOW_TASK_SECONDS = 0.5
"""Slower tasks are too few to trace, so seconds are still counted beside them."""
_LONG_TASK_SECONDS = 5.0
"""A task of an engine that takes longer may be a whole training run, with loops of its own."""
_TASKS_OF_A_LOOP = 5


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


class NamedTaskCounter(RequestCounter):
    """For an engine that shows the start, the end and the name of each task."""

    _UNIT = ("task", ENGINE_TASKS)

    def __init__(self, agent: Agent, *, covers_calls: bool) -> None:
        """With `covers_calls`, the calls of a model in a quick task are not counted."""
        super().__init__(agent)
        self._covers_calls, self._began = covers_calls, 0.0

    def skip(self) -> None:
        """Another job's task runs, so the next reading is not about one task alone."""
        self._has_overlapped = True

    def _on_begin(self) -> None:
        self._began, loop = self._agent.seconds, self._loop
        if self._covers_calls and loop and loop.replaces_seconds and loop.count >= _TASKS_OF_A_LOOP:
            super()._on_begin()

    def _on_end(self, loop: JobLoop) -> None:
        loop.replaces_seconds = self._agent.seconds - self._began < _LONG_TASK_SECONDS
