"""The agent of one process, with its hooks. Scripts, children and attached processes start here."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.cluster_relay import ClusterRelay
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.engine_facts import EngineFacts
from memwatch.agent.job.finder import LoopFinder
from memwatch.agent.job.imports import ImportHook
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.requests import RequestCounter
from memwatch.agent.job.tasks import NamedTaskCounter, TaskCounter
from memwatch.agent.job.threads import running_threads
from memwatch.agent.job.timer import Timer
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.agent.quiet_threads import FORK_FUNCTIONS, quiet_fork
from memwatch.engines import registry as engines
from memwatch.engines.protocol import Work
from memwatch.explain import tracemalloc_sharing
from memwatch.frameworks import registry as frameworks
from memwatch.hook_registry import Hooks
from memwatch.model.events import ProcessStarted, Reaped
from memwatch.model.processes import WORKER
from memwatch.probes.sharing import anonymous_resident_bytes

_FORK_DELAY_SECONDS = 1.0
"""A fork that gets no task and no request is not heard of sooner."""


class WatchedProcess:
    current: ClassVar["WatchedProcess | None"] = None

    def __init__(self, setup: JobSetup, link: ChannelLink) -> None:
        self._setup, self._link, self.hooks = setup, link, Hooks()
        self.agent = Agent(link, setup.options, home_of(setup), setup.started)
        self.imports = ImportHook()
        self._finder = LoopFinder(self.agent, self.hooks)
        self._requests, self._tasks = RequestCounter(self.agent), TaskCounter(self.agent)
        # A tolerance that is a size has always been per call of a model, where there are such.
        covers_calls = setup.options.tolerance.share is not None
        self._named_tasks = NamedTaskCounter(self.agent, covers_calls=covers_calls)
        limit, send = self.agent.limit.bytes, self.agent.send
        self._facts = facts = EngineFacts(send, self.hooks, limit)
        self.agent.sampler.amend, self.address = facts.amend, setup.address
        self.work = Work(
            self._requests,
            self._tasks.count,
            self._named_tasks,
            facts.identify,
            send,
            facts.add_store,
            functools.partial(ClusterRelay, setup, self.agent),
        )
        self._first_pid = self._pid = self._forking_pid = os.getpid()
        self._is_worker = False

    def start(self) -> None:
        """If this fails, it leaves nothing behind."""
        WatchedProcess.current = self
        try:
            for name, framework in frameworks.WITH_LOOPS.items():
                self.imports.add(
                    name, functools.partial(framework.hook_loops, listener=self._finder)
                )
            self._add_engines(for_children=False)
            tracemalloc_sharing.hide_from_job(self.hooks)
            for name in FORK_FUNCTIONS:
                self.hooks.patch(os, name, quiet_fork(getattr(os, name), running_threads))
            self.hooks.in_forked_child(self._after_fork)
            self.hooks.at_exit(self._at_exit)
            self._follow()
        except Exception:
            self.remove()
            raise

    def remove(self) -> None:
        self.agent.is_active, WatchedProcess.current = False, None
        self.hooks.remove()
        self._link.close()

    def become_child(self, role: str, born: float, *, is_forked: bool) -> None:
        """`born` is in the job's seconds."""
        self._pid, self._is_worker = os.getpid(), role == WORKER
        inherited = anonymous_resident_bytes(self._pid) if is_forked else 0
        started = ProcessStarted(self._pid, role, round(born, 3), os.getppid(), inherited)
        self._link = ChannelLink(self._setup.address, started)
        self.agent.become_child(self._link, born)
        for counter in (self._finder, self._requests, self._tasks, self._named_tasks, self._facts):
            counter.forget()
        self._add_engines(for_children=True)
        self.imports.hook_imported()

    def before_exec(self) -> None:
        peak_tracer.stop()
        self.agent.close(waits=lambda: False)
        self._link.flush()

    def _follow(self) -> None:
        """Follows the imports, the children and the time of a process that memwatch started."""
        self.agent.leave_the_rest_to_the_tree()
        self.imports.install(self.hooks)
        self.hooks.wrap(os, "waitpid", self._wait_for_child)
        self.hooks.before_fork(self._before_fork)
        Timer(self.agent, self.imports.is_importing).start()

    def _add_engines(self, *, for_children: bool) -> None:
        for engine in engines.SUPPORTED:
            hook = functools.partial(engine.hook_work, hooks=self.hooks, work=self.work)
            for name in engine.modules if engine.hooks_only_children == for_children else ():
                self.imports.add(name, hook)

    def _wait_for_child(self, waitpid: Callable[..., Any], *args: Any) -> tuple[int, int]:
        """Only a child's parent is told how it ended."""
        pid, status = waitpid(*args)
        if pid and status and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            self.agent.postpone(Reaped(pid, os.waitstatus_to_exitcode(status)))
        return pid, status

    def _before_fork(self) -> None:
        self._forking_pid = os.getpid()

    def _after_fork(self) -> None:
        was_active, self.agent.is_active = self.agent.is_active, False
        peak_tracer.forget()
        self._link.close()
        caller = sys._getframe(1).f_back
        # `subprocess` runs these handlers only for a `preexec_fn`, just before another program.
        will_exec = caller is not None and caller.f_globals.get("__name__") == "subprocess"
        # The pids differ in a copy that the explainer has made, which is no part of the job.
        if will_exec or not was_active or self._forking_pid != self._pid:
            return
        try:
            self.become_child(WORKER, self.agent.seconds, is_forked=True)
            Timer(self.agent, self.imports.is_importing).start(_FORK_DELAY_SECONDS)
        except Exception:  # it is then watched from outside
            self.agent.is_active = False

    def _at_exit(self) -> None:
        if os.getpid() == self._first_pid:
            peak_tracer.stop()
        if self.agent.is_active:
            # A server that is shutting down, or a pool that waits for a worker, is not held up.
            has_served = self._requests.has_served or self._named_tasks.has_served
            waits = not (self._is_worker or has_served)
            with contextlib.suppress(KeyboardInterrupt):  # it ends the wait for a walk
                self.agent.close(waits=lambda: waits)
            self._link.flush()
        self._link.leave_open()


def home_of(setup: JobSetup) -> object:
    """A module that is run with -m is the user's code even if it is installed. An engine is not."""
    script = setup.script
    libraries = {*engines.PACKAGES, *frameworks.BY_MODULE}  # torchrun is a module of PyTorch's
    if not script.is_module or script.target.partition(".")[0] in libraries:
        return None
    return SimpleNamespace(__module__=script.target)
