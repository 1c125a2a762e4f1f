"""Reaching this job's workers on a running Dask cluster.

The client asks the scheduler to pass a message to each worker, and gets their lines in the answer.
Workers serve every job, so this job's tasks get an annotation, and the agent starts in a worker
only when one of those runs there. The scheduler keeps no plugin that could outlast the job.
"""

import contextlib
import functools
import os
import sys
import time
from _thread import allocate_lock
from collections.abc import Callable
from typing import Any, ClassVar

from memwatch.engines.dask_support.tasks import hook_tasks
from memwatch.engines.protocol import Guest, Relay, Work
from memwatch.hook_registry import Hooks
from memwatch.model.events import Noted

_NAME = "memwatch"
"""Of the annotation, and of the worker's handler."""
_LEAST_POLL_SECONDS, _POLL_SECONDS_PER_WORKER = 1.0, 0.05
_LAST_SECONDS = 2.5
_SILENT_SECONDS = 20.0
"""A worker's end removes itself once this long, and three polls, have passed without a message."""


class WorkerEnd:
    """Make it on the worker's event loop."""

    current: ClassVar["WorkerEnd | None"] = None

    def __init__(self, guest: Guest, worker: Any, token: str) -> None:
        if WorkerEnd.current:
            raise RuntimeError("another memwatch is watching it")
        self._guest, self._worker, self._token = guest, worker, token
        self._hooks, self._starting, self._has_started = Hooks(), allocate_lock(), False
        hook_tasks(sys.modules["distributed.worker"], self._hooks, self._work_for)
        WorkerEnd.current, worker.handlers[_NAME] = self, self._exchange
        self._deadline = time.monotonic() + _SILENT_SECONDS
        self._check_silence(was_late=False)

    def _work_for(self, worker: Any, key: Any) -> Work | None:
        task = worker.state.tasks.get(key)
        if task and (task.annotations or {}).get(_NAME) != self._token:
            self._guest.saw_foreign_task()
            return None
        if not self._has_started:
            with self._starting:
                if not self._has_started:
                    self._has_started = True
                    self._guest.watch()
        return self._guest.work

    async def _exchange(self, requests: dict[str, str], interval: float, is_last: bool) -> str:
        self._deadline = time.monotonic() + _SILENT_SECONDS + 3 * interval
        if is_last:
            self._remove()
            deadline = time.monotonic() + _LAST_SECONDS
            while self._has_started and not self._guest.has_left and time.monotonic() < deadline:
                await sys.modules["asyncio"].sleep(0.05)
        return self._guest.exchange(requests.get(self._worker.address, ""))

    def _check_silence(self, *, was_late: bool) -> None:
        """It looks twice, because a task may have held up the loop, and a message with it."""
        is_late = time.monotonic() > self._deadline
        if is_late and was_late:
            self._remove()
        if WorkerEnd.current is self:
            self._worker.loop.call_later(2, self._check_silence, was_late=is_late)

    def _remove(self) -> None:
        if WorkerEnd.current is self:
            self._hooks.remove()
            del self._worker.handlers[_NAME]
            self._guest.leave()
            WorkerEnd.current = None


class _ClientEnd:
    """Its coroutines run on the client's event loop."""

    def __init__(self, client: Any, relay: Relay, work: Work, token: str) -> None:
        self._client, self._relay, self._work, self._token = client, relay, work, token
        self._asyncio = sys.modules["asyncio"]
        self._tried: set[str] = set()
        self._joined: dict[str, str] = {}
        """For each address, a name that is new whenever the agent there is."""
        self._heard: set[str] = set()
        self._requests: dict[str, str] = {}
        self._closing = self._asyncio.Event()

    async def start(self) -> None:
        """The workers that are there get their end before the job can send them a task."""
        await self._poll()
        self._polling = self._asyncio.ensure_future(self._keep_polling())

    async def close(self) -> None:
        self._closing.set()
        with contextlib.closing(self._relay), contextlib.suppress(Exception):
            await self._asyncio.wait_for(self._polling, _LAST_SECONDS + 1)

    @property
    def _interval(self) -> float:
        return max(_LEAST_POLL_SECONDS, _POLL_SECONDS_PER_WORKER * len(self._joined))

    async def _keep_polling(self) -> None:
        is_last = False
        while not is_last:
            with contextlib.suppress(TimeoutError):
                await self._asyncio.wait_for(self._closing.wait(), self._interval)
            is_last = self._closing.is_set()
            await self._poll(is_last=is_last)

    async def _poll(self, *, is_last: bool = False) -> None:
        try:
            present = set(await self._client.scheduler.ncores())
            for address in self._joined.keys() - present:
                self._lose(address, f"the worker at {address} left; it is judged up to then")
            if (new := present - self._tried) and not is_last:
                self._tried |= new
                await self._join(list(new))
            await self._exchange(is_last)
        except Exception as error:
            text = f"memwatch could not reach Dask's workers ({type(error).__name__}: {error})"
            self._work.send(Noted(text, is_unseen_work=True))

    async def _join(self, addresses: list[str]) -> None:
        join, age, token = self._relay.join, self._relay.age, self._token

        def memwatch_setup(dask_worker: Any) -> tuple[str, str, bool]:
            """It is pickled by value, and uses no name of this module, which a worker may lack."""
            import socket

            cause = join(age, (dask_worker, token))
            return socket.gethostname(), cause, not cause and "memwatch" in dask_worker.handlers

        answers = await self._client._run(memwatch_setup, workers=addresses, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception):
                answer = address, f"{type(answer).__name__}: {answer}", False
            host, cause, has_joined = answer
            if cause:
                self._relay.failed_to_join(host, cause)
            elif has_joined:  # otherwise the job has started it, and it has the agent already
                self._joined[address] = f"{address} {age}"

    async def _exchange(self, is_last: bool) -> None:
        if not self._joined:
            return
        requests, self._requests = self._requests, {}
        message = {"op": _NAME, "requests": requests, "interval": self._interval}
        answers = await self._client.scheduler.broadcast(
            msg=message | {"is_last": is_last}, workers=list(self._joined), on_error="ignore"
        )
        for address in self._joined.keys() - answers.keys():
            self._tried.discard(address)
            self._lose(address, f"the worker at {address} did not answer; it is judged up to then")
        news = [(self._joined[address], lines) for address, lines in answers.items() if lines]
        self._heard.update(name for name, _ in news)
        for name, lines in self._relay.exchange(news).items():
            self._requests[name.partition(" ")[0]] = lines

    def _lose(self, address: str, note: str) -> None:
        if (name := self._joined.pop(address)) in self._heard:
            self._relay.exchange([(name, None)])
            self._work.send(Noted(note))


def hook_client(kind: Any, hooks: Hooks, open_relay: Callable[[], Relay], work: Work) -> None:
    ends: dict[str, _ClientEnd] = {}
    """By the scheduler's address. One client of each speaks for all."""
    start, close, send = kind._start, kind._close, kind._send_to_scheduler
    guest_of = WorkerEnd.current
    token = guest_of._token if guest_of else os.urandom(8).hex()

    @functools.wraps(start)
    async def start_and_join(client: Any, *args: Any, **kwargs: Any) -> Any:
        result = await start(client, *args, **kwargs)
        # The workers of a local cluster are the job's children, and have the agent.
        is_local = type(client.cluster).__name__ == "LocalCluster"
        is_in_a_task = client.id.startswith("Client-worker")
        if not (is_local or is_in_a_task or guest_of or client.scheduler.address in ends):
            end = ends[client.scheduler.address] = _ClientEnd(client, open_relay(), work, token)
            await end.start()
        return result

    @functools.wraps(close)
    async def leave_and_close(client: Any, *args: Any, **kwargs: Any) -> Any:
        for address in [address for address, end in ends.items() if end._client is client]:
            await ends.pop(address).close()
        return await close(client, *args, **kwargs)

    @functools.wraps(send)
    def annotate_and_send(client: Any, message: dict[str, Any]) -> Any:
        if message.get("op") == "update-graph" and (ends or _is_from_our_task(message)):
            pickled = message["annotations"]
            message["annotations"] = type(pickled)({**(pickled.data or {}), _NAME: token})
        return send(client, message)

    def _is_from_our_task(message: dict[str, Any]) -> bool:
        task = guest_of and guest_of._worker.state.tasks.get(message.get("submitting_task"))
        return bool(task and (task.annotations or {}).get(_NAME) == token)

    hooks.patch(kind, "_start", start_and_join)
    hooks.patch(kind, "_close", leave_and_close)
    hooks.patch(kind, "_send_to_scheduler", annotate_and_send)
