"""A Dask worker's tasks, its name and its memory limit."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from memwatch.engines.pickled_code import follow_unpickling
from memwatch.engines.protocol import Work
from memwatch.hook_registry import Hooks, hide_our_frame
from memwatch.model.processes import Identity

ENGINE = "Dask"
_ROLE = "Dask worker"
"""It is not `worker`, because one that is restarted at its limit has not been recycled."""


def hook_tasks(module: Any, hooks: Hooks, work_for: Callable[[Any, Any], Work | None]) -> None:
    """`work_for` gets the worker and a task's key. It returns None for another job's task."""
    identities: list[Identity] = []

    def begin(worker: Any, key: Any) -> Work | None:
        if work := work_for(worker, key):
            if not identities:
                identities.append(_identity(worker))
            # A cluster of threads runs in the driver, which is no worker.
            if not worker.address.startswith("inproc:"):
                work.identify(identities[0], _ROLE)
            work.tasks.begin()
        return work

    def hook(name: str, state_at: int) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def run(*args: Any) -> Any:
            key = args[state_at + 1]
            work = begin(args[state_at]["worker"], key)
            try:
                return original(*args)
            except BaseException as error:
                hide_our_frame(error)
                raise
            finally:
                if work:
                    work.tasks.end(_describe, (key,))

        hooks.patch(module, name, run)

    run_async = module._run_task_async

    @functools.wraps(run_async)
    async def run_coroutine(task: Any, *args: Any) -> Any:
        work = begin(module._worker_cvar.get(), task.key)
        try:
            return await run_async(task, *args)
        finally:
            if work:
                work.tasks.end(_describe, (task.key,))

    follow_unpickling(hooks)
    hook("_run_task", state_at=2)
    hook("_run_actor", state_at=3)
    hooks.patch(module, "_run_task_async", run_coroutine)


def _identity(worker: Any) -> Identity:
    name = f"worker {worker.name}" if str(worker.name).isdecimal() else str(worker.name)
    limit, source = worker.memory_manager.memory_limit, "the Dask worker's memory_limit"
    share = 0.0
    for action, verb in (("pause", "pauses"), ("terminate", "restarts")):
        fraction = sys.modules["dask.config"].get(f"distributed.worker.memory.{action}", None)
        if fraction and (worker.nanny or action == "pause"):  # only a nanny can restart it
            share, ending = fraction, f"; Dask {verb} it at {fraction:.0%}"
    if not (limit and share):
        return Identity(name=name, engine=ENGINE)
    return Identity(
        name=name, engine=ENGINE, limit=limit, limit_source=source + ending, limit_share=share
    )


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    return "", sys.modules["dask.utils"].key_split(arguments[0])
