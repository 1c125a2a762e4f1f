"""Reaching this job's workers on a running Ray cluster.

Ray runs a job's setup hook in that job's workers alone. Their lines then travel through the
key-value store of Ray's GCS, beside the job's exported functions, which Ray deletes with the job.
"""

import contextlib
import itertools
import os
import time
from _thread import RLock
from collections.abc import Callable
from typing import Any

from memwatch.engines.protocol import Guest, Relay
from memwatch.model.events import Event, Noted

_NAMESPACE, _PREFIX = b"fun", "FunctionsToRun:{job}:memwatch/"
_HOOK, _HOOK_VARIABLE = "worker_process_setup_hook", "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
_CALL_SECONDS, _POST_SECONDS, _LAST_SECONDS = 2.0, 0.5, 2.5
_SILENT_SECONDS = 60.0
"""A detached actor outlives a driver that is killed. Its agent leaves after this long."""
_CLOSING = b"closing"


def add_setup_hook(job_config: Any, join: Callable[..., str]) -> None:
    """The user's own hook still runs, after ours."""
    environment = dict(job_config.runtime_env or {})
    variables = dict(environment.get("env_vars") or {})
    users_hook = variables.pop(_HOOK_VARIABLE, None) or environment.get(_HOOK)
    namespace, prefix = _NAMESPACE, _PREFIX

    def memwatch_setup() -> None:
        """It is pickled by value, and uses no name of this module: a worker may lack memwatch."""
        import contextlib
        import importlib
        import socket

        worker = importlib.import_module("ray._private.worker").global_worker
        with contextlib.suppress(Exception):
            start, store = prefix.format(job=worker.current_job_id.hex()), worker.gcs_client
            age = store.internal_kv_get(f"{start}age".encode(), namespace)
            if age and (cause := join(float(age), None)):
                key = f"{start}up/failed/{socket.gethostname()}".encode()
                store.internal_kv_put(key, cause.encode(errors="replace"), True, namespace)
        if callable(users_hook):
            users_hook()
        elif users_hook:
            rays = importlib.import_module("ray._private.runtime_env.setup_hook")
            if error := rays.load_and_execute_setup_hook(users_hook):
                raise RuntimeError(error)

    job_config.set_runtime_env(environment | {_HOOK: memwatch_setup, "env_vars": variables})


def nodes(worker: Any) -> dict[str, Any]:
    """By id. There are none if the GCS does not answer."""
    with contextlib.suppress(Exception):
        return {n.hex(): info for n, info in worker.gcs_client.get_all_node_info(2).items()}
    return {}


class _Mailbox:
    def __init__(self, worker: Any) -> None:
        self._store, self._lock = worker.gcs_client, RLock()
        self._prefix = _PREFIX.format(job=worker.current_job_id.hex()).encode()
        self._numbers = itertools.count()

    def _put(self, name: str, value: bytes) -> None:
        self._store.internal_kv_put(self._key(name), value, True, _NAMESPACE, _CALL_SECONDS)

    def _post(self, folder: str, lines: str) -> None:
        self._put(f"{folder}/{next(self._numbers):012}", lines.encode())

    def _take(self, folder: str) -> list[tuple[str, str]]:
        """The rest of each name, and its value. The oldest of each sender comes first."""
        store, start = self._store, self._key(f"{folder}/")
        keys = sorted(store.internal_kv_keys(start, _NAMESPACE, _CALL_SECONDS))
        values = store.internal_kv_multi_get(keys, _NAMESPACE, _CALL_SECONDS) if keys else {}
        for key in values:
            store.internal_kv_del(key, False, _NAMESPACE, _CALL_SECONDS)
        return [(k.removeprefix(start).decode(), values[k].decode()) for k in keys if k in values]

    def _key(self, name: str) -> bytes:
        return self._prefix + name.encode()


class WorkerMailbox(_Mailbox):
    def __init__(self, worker: Any, guest: Guest) -> None:
        super().__init__(worker)
        self._guest, self._name = guest, f"{worker.current_node_id.hex()}-{os.getpid()}"
        self._age, self._heard_at, self._next_post = b"", time.monotonic(), 0.0
        self._unsent = ""

    def open(self) -> None:
        self._guest.watch(self._exchange)

    def _exchange(self) -> None:
        guest, now = self._guest, time.monotonic()
        if now < self._next_post and not guest.has_left:
            return
        # If the GCS is restarting, the next call makes up for this one.
        with self._lock, contextlib.suppress(Exception):
            self._next_post = now + _POST_SECONDS
            if now - self._heard_at > _SILENT_SECONDS + _POST_SECONDS and not guest.has_left:
                self._leave_if_silent()
            age = self._store.internal_kv_get(self._key("age"), _NAMESPACE, _CALL_SECONDS)
            if age != self._age:
                self._age, self._heard_at = age, now
            if age in (None, _CLOSING):
                guest.leave()
            if age is None:
                return
            requests = "".join(lines for _, lines in self._take(f"down/{self._name}"))
            self._unsent += guest.exchange(requests)
            if self._unsent:
                self._post(f"up/{self._name}", self._unsent)
                self._unsent = ""
            if guest.has_left:
                self._post(f"up/{self._name}", "")

    def _leave_if_silent(self) -> None:
        """A task of this worker's may have kept the thread from listening, so it asks once more."""
        with contextlib.suppress(Exception):
            if self._store.internal_kv_get(self._key("age"), _NAMESPACE, 1) != self._age:
                return
        note = "a worker heard nothing from the driver for a minute, and stopped its agent"
        self._guest.work.send(Noted(note, ends_watch=True))
        self._guest.leave()


class DriverMailbox(_Mailbox):
    def __init__(self, worker: Any, relay: Relay, send: Callable[[Event], None]) -> None:
        super().__init__(worker)
        self._worker, self._relay, self._send = worker, relay, send
        self._workers: set[str] = set()
        self._is_open = True
        self._exchange()
        relay.repeat(self._exchange)

    def close(self) -> None:
        """The workers get a moment to send their last sample."""
        with self._lock, contextlib.closing(self._relay), contextlib.suppress(Exception):
            self._is_open, deadline = False, time.monotonic() + _LAST_SECONDS
            self._put("age", _CLOSING)
            self._pass_on()
            self._note_dead_nodes()
            while self._workers and time.monotonic() < deadline:
                time.sleep(0.1)
                self._pass_on()
            self._store.internal_kv_del(self._prefix, True, _NAMESPACE, _CALL_SECONDS)

    def _exchange(self) -> bool:
        with self._lock, contextlib.suppress(Exception):
            if self._is_open:
                self._put("age", f"{self._relay.age:.3f}".encode())
                self._pass_on()
        return self._is_open

    def _pass_on(self) -> None:
        news: list[tuple[str, str | None]] = []
        for name, lines in self._take("up"):
            worker, _, rest = name.partition("/")
            if worker == "failed":
                self._relay.failed_to_join(rest, lines)
                continue
            (self._workers.add if lines else self._workers.discard)(worker)
            if lines or self._is_open:  # an agent that leaves with the job has not ended its worker
                news.append((worker, lines or None))
        for worker, lines in self._relay.exchange(news).items():
            self._post(f"down/{worker}", lines)

    def _note_dead_nodes(self) -> None:
        for node, info in nodes(self._worker).items():
            lost = {worker for worker in self._workers if worker.startswith(node)}
            if lost and info.state == info.DEAD:
                self._workers -= lost
                host = info.node_manager_hostname
                self._send(Noted(f"the node on {host} died; its workers are judged up to then"))
