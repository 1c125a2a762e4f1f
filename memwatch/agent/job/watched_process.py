"""The agent of one process, with its hooks. It starts again in each forked child."""

import atexit
import contextlib
import functools
import os
import sys
import time
from types import SimpleNamespace
from typing import Self

from memwatch.agent.job import servers, tasks
from memwatch.agent.job.agent import Agent
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.finder import LoopFinder
from memwatch.agent.job.fork_warning import keep_fork_warning_as_unwatched
from memwatch.agent.job.imports import ImportHook
from memwatch.agent.job.link import ChannelLink, ChildLink
from memwatch.agent.job.reaping import report_failed_children
from memwatch.agent.job.requests import RequestCounter
from memwatch.agent.job.timer import Timer
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.explain import tracemalloc_sharing
from memwatch.model.events import ProcessStarted, Reaped
from memwatch.model.processes import WORKER
from memwatch.probes.sharing import anonymous_resident_bytes

_FORK_DELAY_SECONDS = 1.0
"""A fork that gets no task and no request is not heard of sooner."""
_SERVERS = {name.partition(".")[0] for name in servers.HOOKS}


class WatchedProcess:
    def __init__(self, setup: JobSetup, link: ChannelLink | ChildLink) -> None:
        self._setup, self._link = setup, link
        self.agent = Agent(link, setup.options, home_of(setup), setup.started)
        self.agent.leave_children_out()
        self._finder = LoopFinder(self.agent)
        self._requests, self._tasks = RequestCounter(self.agent), tasks.TaskCounter(self.agent)
        self.imports = ImportHook(self._finder)
        self._first_pid = self._pid = self._forking_pid = os.getpid()
        self._is_worker = False

    @classmethod
    def of_child(cls, setup: JobSetup, role: str, born: float, *, is_forked: bool) -> Self:
        started = _started(role, born - setup.started, is_forked=is_forked)
        process = cls(setup, ChildLink(setup.address, started))
        process._become_child(started)
        process.agent.join()
        return process

    def start(self) -> None:
        self.imports.install()
        for name in servers.HOOKS:
            self.imports.add(name, functools.partial(servers.hook_server, self._requests))
        tracemalloc_sharing.hide_from_job()
        keep_fork_warning_as_unwatched()
        report_failed_children(lambda pid, code: self.agent.postpone(Reaped(pid, code)))
        Timer(self.agent, self.imports.is_importing).start()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        atexit.register(self._at_exit)

    def before_exec(self) -> None:
        peak_tracer.stop()
        self.agent.close(waits=False)
        self._link.flush()

    def _before_fork(self) -> None:
        self._forking_pid = os.getpid()

    def _after_fork(self) -> None:
        was_active, self.agent.is_active = self.agent.is_active, False
        peak_tracer.forget()
        self._link.close()
        caller = sys._getframe().f_back
        # `subprocess` runs these handlers only for a `preexec_fn`, just before another program.
        will_exec = caller is not None and caller.f_globals.get("__name__") == "subprocess"
        # The pids differ in a copy that the explainer has made, which is no part of the job.
        if will_exec or not was_active or self._forking_pid != self._pid:
            return
        try:
            started = _started(WORKER, time.monotonic() - self._setup.started, is_forked=True)
            self._pid, self._link = os.getpid(), ChildLink(self._setup.address, started)
            self._become_child(started)
            Timer(self.agent, self.imports.is_importing).start(_FORK_DELAY_SECONDS)
        except Exception:  # it is then watched from outside
            self.agent.is_active = False

    def _become_child(self, started: ProcessStarted) -> None:
        self._is_worker = started.role == WORKER
        self.agent.become_child(self._link, started.seconds)
        for counter in (self._finder, self._requests, self._tasks):
            counter.forget()
        self.imports.add(tasks.MODULE, self._tasks.hook)

    def _at_exit(self) -> None:
        if os.getpid() == self._first_pid:
            peak_tracer.stop()
        if self.agent.is_active:
            # A server that is shutting down, or a pool that waits for a worker, is not held up.
            waits = not (self._is_worker or self._requests.has_served)
            with contextlib.suppress(KeyboardInterrupt):  # it ends the wait for a walk
                self.agent.close(waits=waits)
            self._link.flush()
        self._link.leave_open()


def _started(role: str, seconds: float, *, is_forked: bool) -> ProcessStarted:
    inherited = anonymous_resident_bytes(os.getpid()) if is_forked else 0
    return ProcessStarted(os.getpid(), role, round(seconds, 3), os.getppid(), inherited)


def home_of(setup: JobSetup) -> object:
    """A module that is run with -m is the user's code even if it is installed. A server is not."""
    script = setup.script
    if not script.is_module or script.target.partition(".")[0] in _SERVERS:
        return None
    return SimpleNamespace(__module__=script.target)
