"""multiprocessing as an `Engine`.

Pools, executors, joblib, data loaders and plain queues all unpickle each task with the same
function, after they have released their locks. So that is the one hook.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Work
from memwatch.hook_registry import Hooks
from memwatch.model.processes import WORKER

_ROLES = {
    "multiprocessing.spawn": WORKER,
    ".popen_loky_": WORKER,
    "multiprocessing.forkserver": "fork server",
}
_NOT_TASKS = ("multiprocessing.managers", "multiprocessing.resource_sharer")
"""These receive the answers to the worker's own questions."""


class Multiprocessing(Engine):
    modules = ("multiprocessing.reduction",)
    hooks_only_children = True
    helpers = (".resource_tracker",)

    def role(self, code: str) -> str | None:
        return next((role for sign, role in _ROLES.items() if sign in code), None)

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        def load(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if _is_a_task(sys._getframe(1).f_back):
                work.on_task()
            return original(*args, **kwargs)

        hooks.wrap(module.ForkingPickler, "loads", load)


def _is_a_task(receiver: FrameType | None) -> bool:
    """In a process that has a pool of its own, another thread receives that pool's results."""
    process = sys.modules.get("multiprocessing.process")
    if not (process and process.parent_process() and receiver and receiver.f_back):
        return False
    is_on_main_thread = threading.get_ident() == threading.main_thread().ident
    return is_on_main_thread and receiver.f_back.f_globals.get("__name__") not in _NOT_TASKS
