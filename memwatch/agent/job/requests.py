"""A server's requests as a loop. Samples are taken after a response, so no client waits for one."""

import os
import signal
from _thread import get_ident
from typing import Any

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.exiting import exit_job
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.routes import RouteMeter
from memwatch.engines.protocol import Describe
from memwatch.model.events import Routed


class RequestCounter:
    _UNIT = ("request", "requests")

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.forget()

    def forget(self) -> None:
        """A forked child counts its own requests."""
        self._loop: JobLoop | None = None
        self._meter: RouteMeter | None = None
        self._under_way: list[None] = []  # threads can change a list's length without a lock
        self._has_overlapped = False
        self._thread = 0

    @property
    def has_served(self) -> bool:
        return self._loop is not None

    def begin(self) -> None:
        self._has_overlapped |= bool(self._under_way)
        self._under_way.append(None)
        self._on_begin()

    def end(self, describe: Describe, arguments: tuple[Any, ...]) -> None:
        del self._under_way[-1:]
        was_alone, self._has_overlapped = not self._has_overlapped, bool(self._under_way)
        agent = self._agent
        if not agent.is_active:
            return
        try:
            loop = self._loop or self._start_loop()
            self._on_end(loop)
            loop.is_shared |= not was_alone or self._thread != get_ident()
            if agent.is_suspected:
                self._measure_route(loop, describe(arguments), was_alone)
        except Exception as error:
            agent.give_up(error)
            return
        agent.count(loop)

    def _on_begin(self) -> None:
        self._agent.last_request_at = self._agent.seconds

    def _on_end(self, loop: JobLoop) -> None:
        loop.stop = _shut_down

    def _start_loop(self) -> JobLoop:
        self._loop, self._thread = self._agent.new_loop(*self._UNIT), get_ident()
        self._agent.join()
        return self._loop

    def _measure_route(self, loop: JobLoop, request: tuple[str, str], was_alone: bool) -> None:
        self._meter = self._meter or RouteMeter(self._agent.sampler.rough_live_bytes)
        if routes := self._meter.add(*request, is_exact=was_alone and self._agent.is_undisturbed):
            self._agent.send(Routed(loop.number, routes))


def _shut_down() -> None:
    """A server finishes its open requests on SIGTERM, and SystemExit would fail them."""
    if callable(signal.getsignal(signal.SIGTERM)):
        os.kill(os.getpid(), signal.SIGTERM)
    else:
        exit_job()
