"""Ray as an `Engine`."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Guest, Work
from memwatch.engines.ray_support import running_cluster
from memwatch.engines.ray_support.object_store import OwnedObjects
from memwatch.hook_registry import Hooks, hide_our_frame
from memwatch.model.events import Noted, ShuttingDown
from memwatch.model.processes import WORKER, Identity

_WORKER_MODULE = "ray._private.worker"
_TASK_WORKER = "Ray worker"
_SCRIPTS = {
    "/ray/_private/log_monitor.py": "log_monitor",
    "/ray/_private/ray_process_reaper.py": "reaper",
    "/ray/_private/runtime_env/agent/main.py": "runtime_env_agent",
    "/ray/autoscaler/_private/monitor.py": "autoscaler",
    "/ray/autoscaler/v2/monitor.py": "autoscaler",
    "/ray/dashboard/agent.py": "dashboard_agent",
    "/ray/dashboard/dashboard.py": "dashboard",
}
_TITLES = {
    "gcs_server": "gcs_server",
    "raylet": "raylet",
    "ray::DashboardAgent": "dashboard_agent",
    "ray::RuntimeEnvAgent": "runtime_env_agent",
    "ray::IDLE_SpillWorker": "spill_worker",
    "ray::IDLE_RestoreWorker": "restore_worker",
    "ray-dashboard-": "dashboard",
}
_START_UP_BYTES = {"gcs_server": 600 << 20}
"""It keeps the events of the last 100,000 tasks. `benchmarks/clusters.py` measures their size."""
_OWN_ACTORS = ("Controller", "Coordinator", "ProxyActor", "Requester", "StatsActor", "Tracker")
"""The ends of the names of the actors in Ray's libraries that run no code of the user's."""
_CLIENT = (
    "the job used Ray Client, whose workers memwatch cannot reach; run the driver on a node of "
    "the cluster, as with `ray job submit -- memwatch watch driver.py`"
)
_OTHER_NODES = (
    "other nodes joined the Ray instance that the job started, and were not watched; "
    "start the cluster first, with `ray start`"
)


class Ray(Engine):
    name = "Ray"
    modules = (_WORKER_MODULE, "ray.actor", "ray.client_builder")
    daemon_scripts = tuple(_SCRIPTS)
    orderly_exit_codes = (1,)  # after `ray.kill`, or when the worker's raylet has gone

    def daemon(self, role: str, command: Sequence[str]) -> Identity | None:
        names = [name for start, name in _TITLES.items() if role.startswith(start)]
        names += [_SCRIPTS[end] for end in _SCRIPTS for word in command[:3] if word.endswith(end)]
        if not names:
            return None
        known = _START_UP_BYTES.get(names[0], 0)
        return Identity(name=names[0], engine=self.name, is_daemon=True, start_up_bytes=known)

    def roots(self) -> Iterator[tuple[str, object]]:
        """A class or function from the driver's script comes with globals that no module has."""
        worker = getattr(sys.modules.get(_WORKER_MODULE), "global_worker", None)
        if worker is None:
            return
        functions = [info.function for info in _functions(worker)]
        for actor in worker.actors.values():
            yield f"<{type(actor).__name__}>", actor
            functions += [each for kind in type(actor).__mro__ for each in vars(kind).values()]
        for function in functions:
            while type(function) is FunctionType:
                if function.__globals__.get("__name__") == "__main__":
                    yield "<script>", function.__globals__
                function = vars(function).get("__wrapped__")

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        if module.__name__ == _WORKER_MODULE:
            store = OwnedObjects(module)
            work.add_store(store)
            self._hook_tasks(module, hooks, work, store)
            self._hook_driver(module, hooks, work, store)
        elif module.__name__ == "ray.actor":
            _hook_handles(module.ActorHandle, hooks, work)
        else:
            note = Noted(_CLIENT, urgent=True, is_unseen_work=True)
            _before(hooks, module.ClientBuilder, "connect", lambda _: work.send(note))

    def host(self, guest: Guest, context: Any) -> None:
        running_cluster.WorkerMailbox(sys.modules[_WORKER_MODULE].global_worker, guest).open()

    def _hook_tasks(self, module: Any, hooks: Hooks, work: Work, store: OwnedObjects) -> None:
        """Ray's compiled code calls these two around the user's function, whatever its kind."""

        def begin(worker: Any) -> None:
            store.users.append(None)
            work.identify(*self._identity(worker))
            if not _trains(worker):
                work.tasks.begin()

        def end(worker: Any) -> None:
            try:
                if not _trains(worker):
                    work.tasks.end(_describe, (worker,))
            finally:
                store.release()

        _before(hooks, module.Worker, "record_task_log_start", begin)
        _before(hooks, module.Worker, "record_task_log_end", end)

    def _hook_driver(self, module: Any, hooks: Hooks, work: Work, store: OwnedObjects) -> None:
        mailboxes: list[running_cluster.DriverMailbox] = []
        worker, pid = module.global_worker, os.getpid()

        def connect(original: Callable[..., Any], node: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("mode") != module.SCRIPT_MODE:
                work.identify(Identity(engine=self.name), _TASK_WORKER)
                return original(node, *args, **kwargs)
            # The workers of an instance that the job starts are its children, and have the agent.
            relay = None if node.is_head() else work.open_relay(self)
            if relay:
                running_cluster.add_setup_hook(kwargs["job_config"], relay.join)
            result = original(node, *args, **kwargs)
            store.users.append(None)
            if relay:
                mailboxes.append(running_cluster.DriverMailbox(worker, relay, work.send))
            return result

        def disconnect(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if worker.connected and worker.mode == module.SCRIPT_MODE:
                store.release(for_good=True)
                if mailboxes and os.getpid() == pid:
                    mailboxes.pop().close()
                elif worker.node.is_head():
                    work.send(ShuttingDown(self.name))
                    if len(running_cluster.nodes(worker)) > 1:
                        work.send(Noted(_OTHER_NODES, is_unseen_work=True))
            return original(*args, **kwargs)

        hooks.wrap(module, "connect", connect)
        hooks.wrap(module, "disconnect", disconnect)
        if worker.connected and worker.mode == module.SCRIPT_MODE:  # memwatch has attached
            store.users.append(None)

    def _identity(self, worker: Any) -> tuple[Identity, str]:
        for actor in worker.actors.values():
            name = type(actor).__name__
            is_daemon = name.endswith(_OWN_ACTORS) and _module_of(actor).startswith("ray.")
            return Identity(name=name, engine=self.name, is_daemon=is_daemon), name
        is_recycled = any(info.max_calls for info in _functions(worker))
        return Identity(
            name=_TASK_WORKER, engine=self.name
        ), WORKER if is_recycled else _TASK_WORKER


def _module_of(actor: object) -> str:
    """Ray derives a class of its own from the actor's."""
    return type(actor).__mro__[1].__module__


def _trains(worker: Any) -> bool:
    """Ray Train's calls only poll a training loop, which runs on another thread."""
    return any(_module_of(actor).startswith("ray.train") for actor in worker.actors.values())


def _functions(worker: Any) -> list[Any]:
    return list(getattr(worker.function_actor_manager, "_function_execution_info", {}).values())


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    """Without its module, which Ray makes up for the driver's script."""
    worker = arguments[0]
    parts = worker.core_worker.get_current_task_function_name().split(".")
    return "", ".".join(parts[-2:] if worker.actors else parts[-1:])


def _hook_handles(kind: Any, hooks: Hooks, work: Work) -> None:
    """Not each call is hooked, because a frame of ours would hide the line that made it."""
    reported: set[str] = set()
    original = kind.__init__

    @functools.wraps(original)
    def make(handle: Any, *args: Any, **kwargs: Any) -> None:
        original(handle, *args, **kwargs)
        with contextlib.suppress(AttributeError):
            check(handle)

    def check(handle: Any) -> None:
        if handle._ray_actor_id.job_id == sys.modules[_WORKER_MODULE].global_worker.current_job_id:
            return
        made_by = handle._ray_actor_creation_function_descriptor
        if made_by.class_name in reported or getattr(made_by, "module_name", "").startswith("ray."):
            return
        reported.add(made_by.class_name)
        text = (
            f"the job uses the actor {made_by.class_name}, which another job started and "
            "memwatch does not touch; watch the job that starts it, or use --pid on its host"
        )
        work.send(Noted(text, urgent=True, is_unseen_work=True))

    hooks.patch(kind, "__init__", make)


def _before(hooks: Hooks, kind: type, name: str, action: Callable[[Any], None]) -> None:
    """`action` gets the instance. A release of Ray that it does not fit must not fail the job."""
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:  # noqa: SIM105, because this runs for every task
            action(self)
        except AttributeError:
            pass
        try:
            return original(self, *args, **kwargs)
        except BaseException as error:
            hide_our_frame(error)
            raise

    hooks.patch(kind, name, method)
