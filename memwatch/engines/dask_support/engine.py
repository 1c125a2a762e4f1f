"""Dask's distributed scheduler as an `Engine`."""

import functools
import gc
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from memwatch.engines.dask_support import running_cluster, tasks
from memwatch.engines.protocol import Engine, Guest, Work
from memwatch.hook_registry import Hooks
from memwatch.model.events import ShuttingDown
from memwatch.model.processes import Identity

_COMMANDS = {"scheduler": "Dask scheduler", "worker": "Dask nanny"}


class Dask(Engine):
    name = tasks.ENGINE
    modules = ("distributed.worker", "distributed.client", "distributed.nanny")

    def daemon(self, role: str, command: Sequence[str]) -> Identity | None:
        for word, name in _COMMANDS.items():
            is_it = role == "dask" and word in command[:4]
            is_it = is_it or role in (f"dask-{word}", f"distributed.cli.dask_{word}")
            if is_it and "--no-nanny" not in command:
                return Identity(name=name, engine=self.name, is_daemon=True)
        return None

    def logs(self) -> Iterator[Any]:
        if "distributed" not in sys.modules:
            return
        # It remembers each task's key, up to 100,000 of them.
        if hasattr(
            key_split := getattr(sys.modules.get("dask.utils"), "key_split", 0), "cache_info"
        ):
            yield key_split
        owners: list[Any] = []
        for worker in _instances("worker", "Worker"):
            owners += [worker, *(vars(worker).get(name) for name in ("state", "batched_stream"))]
        for scheduler in _instances("scheduler", "Scheduler"):
            owners.append(scheduler)
            for name in ("stream_comms", "client_comms", "plugins"):
                owners += list(getattr(scheduler, name, {}).values())
            owners += list(getattr(getattr(scheduler, "_broker", None), "_topics", {}).values())
        owners += [vars(client).get("scheduler_comm") for client in _instances("client", "Client")]
        owners += _instances("nanny", "Nanny")
        monitors = [getattr(owner, "monitor", None) for owner in owners]
        for owner in [*owners, *(getattr(each, "quantities", None) for each in monitors)]:
            for value in [*gc.get_referents(owner), *list(getattr(owner, "__dict__", {}).values())]:
                if type(value) is deque and value.maxlen and _is_dasks(owner):
                    yield value

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        if module.__name__ == "distributed.client":
            running_cluster.hook_client(module.Client, hooks, lambda: work.open_relay(self), work)
        elif module.__name__ == "distributed.nanny":
            close = module.Nanny.close

            @functools.wraps(close)
            async def announce_and_close(*args: Any, **kwargs: Any) -> Any:
                work.send(ShuttingDown(self.name))
                return await close(*args, **kwargs)

            hooks.patch(module.Nanny, "close", announce_and_close)
        elif not running_cluster.WorkerEnd.current:  # that one counts only its own job's tasks
            tasks.hook_tasks(module, hooks, lambda worker, key: work)

    def host(self, guest: Guest, context: Any) -> None:
        running_cluster.WorkerEnd(guest, *context)


def _instances(module: str, name: str) -> list[Any]:
    kind = getattr(sys.modules.get(f"distributed.{module}"), name, None)
    # The weak set is copied in one step, because another thread may add to it.
    references = list(getattr(getattr(kind, "_instances", None), "data", ()))
    return [instance for reference in references if (instance := reference()) is not None]


def _is_dasks(owner: object) -> bool:
    """A scheduler's plugin may be the user's."""
    return type(owner) is dict or type(owner).__module__.startswith("distributed.")
