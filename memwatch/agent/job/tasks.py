"""The tasks of a pool's worker as a loop.

Pools, executors, joblib, data loaders and plain queues all unpickle each task with the same
function of `multiprocessing`, after they have released their locks. So that is the one hook.
"""

import sys
import threading
from types import FrameType, ModuleType
from typing import Any

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.loop import JobLoop
from memwatch.frameworks.hooks import hide_our_frame

MODULE = "multiprocessing.reduction"

_SLOW_TASK_SECONDS = 0.5
"""Slower tasks are too few to trace, so seconds are still counted beside them."""
_NOT_TASKS = ("multiprocessing.managers", "multiprocessing.resource_sharer")
"""These receive the answers to the worker's own questions."""


class TaskCounter:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._is_hooked = False
        self.forget()

    def forget(self) -> None:
        """A forked child counts its own tasks."""
        self._loop: JobLoop | None = None
        self._received_at = 0.0

    def hook(self, reduction: ModuleType) -> None:
        if self._is_hooked:
            return
        self._is_hooked, original = True, reduction.ForkingPickler.loads

        def loads(*args: Any, **kwargs: Any) -> Any:
            try:
                if self._agent.is_active and _is_a_task(sys._getframe().f_back):
                    self._count()
                return original(*args, **kwargs)
            except BaseException as error:
                hide_our_frame(error)
                raise

        reduction.ForkingPickler.loads = staticmethod(loads)

    def _count(self) -> None:
        agent, loop, now = self._agent, self._loop, self._agent.seconds
        if loop is None:
            self._loop = agent.new_loop("task", "tasks that the worker received")
            agent.join()
        else:
            loop.replaces_seconds = now - self._received_at < _SLOW_TASK_SECONDS
            agent.count(loop)
        self._received_at = now


def _is_a_task(receiver: FrameType | None) -> bool:
    """In a process that has a pool of its own, another thread receives that pool's results."""
    process = sys.modules.get("multiprocessing.process")
    if not (process and process.parent_process() and receiver and receiver.f_back):
        return False
    is_on_main_thread = threading.get_ident() == threading.main_thread().ident
    return is_on_main_thread and receiver.f_back.f_globals.get("__name__") not in _NOT_TASKS
