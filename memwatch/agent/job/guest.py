"""The agent in a worker of a running cluster. Its engine carries its lines, and it leaves again."""

import math
import os
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from memwatch import clock
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.imports import import_tracers
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.timer import Timer
from memwatch.agent.job.watched_process import WatchedProcess
from memwatch.channel import decode_line, encode_line
from memwatch.engines import registry as engines
from memwatch.model.events import Event, ExplainRequest, Identified, ProcessStarted
from memwatch.model.processes import Identity

_LAST_WALK_SECONDS = 1.5
_ALONE_SECONDS = 10.0
"""Tracing would slow down other jobs, so it starts only this long after a task of theirs."""


class _Mail(ChannelLink):
    def __init__(self) -> None:
        super().__init__("")
        self.outgoing, self.incoming = deque[bytes](), deque[ExplainRequest]()

    def send(self, event: Event) -> None:
        self.outgoing.append(encode_line(event))

    def requests(self) -> list[ExplainRequest]:
        return [self.incoming.popleft() for _ in range(len(self.incoming))]


class GuestProcess(WatchedProcess):
    _link: _Mail

    def __init__(self, setup: JobSetup, engine: str) -> None:
        super().__init__(setup, _Mail())
        self._engine, self.has_left, self._is_leaving = engine, False, False
        self._foreign_task_at = -math.inf
        self._post: Callable[[], None] = lambda: None

    def watch(self, post: Callable[[], None] = lambda: None) -> None:
        self._post, host, limit = post, socket.gethostname(), self.agent.limit
        identity = Identity(
            host=host, engine=self._engine, limit=limit.bytes, limit_source=limit.source
        )
        role, born = f"{self._engine} worker", round(self.agent.seconds, 3)
        self.agent.send(ProcessStarted(os.getpid(), role, born, os.getppid(), identity=identity))
        self._foreign_task_at = -math.inf
        try:
            self.start()
        except Exception as error:
            self.agent.is_active = self.has_left = True
            self.agent.give_up(error)

    def exchange(self, requests: str) -> str:
        is_alone = self.agent.seconds - self._foreign_task_at > _ALONE_SECONDS
        for line in requests.splitlines():
            request: ExplainRequest = decode_line(line, ExplainRequest)
            self._link.incoming.append(replace(request, traces=request.traces and is_alone))
        outgoing = self._link.outgoing
        return b"".join(outgoing.popleft() for _ in range(len(outgoing))).decode()

    def saw_foreign_task(self) -> None:
        if WatchedProcess.current is self:
            if self._foreign_task_at == -math.inf:
                self.agent.send(Identified(Identity(is_shared=True)))
            self._foreign_task_at = self.agent.seconds
            self._named_tasks.skip()

    def leave(self) -> None:
        self._is_leaving = True

    def _follow(self) -> None:
        self.imports.hook_imported()
        self._timer = Timer(self.agent, self.imports.is_importing)
        self._timer.start(work=self._watch)

    def _watch(self) -> None:
        agent = self.agent
        try:
            self._timer.run(self._goes_on)
        finally:
            if not agent.is_closing:  # or the worker is exiting, and its main thread does this
                deadline = clock.now() + _LAST_WALK_SECONDS
                try:
                    agent.close(lambda: clock.now() < deadline, self._timer.thread.sleep)
                finally:
                    self.remove()
                    self._say_goodbye()

    def _goes_on(self) -> bool:
        self.imports.hook_imported()
        self._post()
        return not self._is_leaving

    def _at_exit(self) -> None:
        self.agent.close(waits=lambda: False)
        self._say_goodbye()

    def _say_goodbye(self) -> None:
        self.has_left = True
        self._post()

    def _after_fork(self) -> None:
        self.remove()


def join(setup_line: str, engine: str, age: float, context: Any) -> None:
    """`age` is that of the job, in seconds. The clocks of two hosts are never compared."""
    setup: JobSetup = decode_line(setup_line, JobSetup)
    if current := WatchedProcess.current:
        if current.address != setup.address or isinstance(current, GuestProcess):
            raise RuntimeError("another memwatch is watching them")
        return  # the job has started this worker, which has inherited the agent
    if setup.options.explain is not False:
        import_tracers()
    guest = GuestProcess(replace(setup, started=clock.now() - age), engine)
    engines.BY_NAME[engine].host(guest, context)
