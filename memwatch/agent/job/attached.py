"""The agent in a process that was already running. It removes itself when memwatch goes away."""

import atexit
import contextlib
import os
import socket
import struct
import sys
import time
from types import ModuleType, SimpleNamespace

from msgspec import Struct

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.finder import LoopFinder
from memwatch.agent.job.imports import ImportHook
from memwatch.agent.job.imports import import_tracers as import_tracers
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.threads import AgentThread, forget_this_thread
from memwatch.agent.job.timer import Timer
from memwatch.channel import decode_line
from memwatch.explain import tracemalloc_sharing
from memwatch.explain.user_code import namespace
from memwatch.frameworks import patches, registry
from memwatch.model.events import Event, ExplainRequest
from memwatch.model.options import Options

SECONDS_FOR_A_LAST_WALK = 20.0
_TICK_SECONDS = 0.1
_CREDENTIALS = struct.Struct("iII")  # the process, the user and the group


class AttachSetup(Struct, frozen=True):
    options: Options
    address: str
    started: float
    """When the watch started, by `time.monotonic`."""


class _Link(ChannelLink):
    """memwatch ends the watch by shutting its side of the channel, as its death also does."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.is_over = self.is_broken = False
        # If memwatch has gone already, anyone could have made a socket at its address.
        peer = self._channel.socket.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        if _CREDENTIALS.unpack(peer)[1] not in (0, os.geteuid()):
            self.close()
            raise PermissionError("the socket belongs to another user")

    def send(self, event: Event) -> None:
        try:
            super().send(event)
        except OSError:
            self.is_over = self.is_broken = True

    def requests(self) -> list[ExplainRequest]:
        try:
            return [] if self.is_over else super().requests()
        except OSError:
            self.is_over = True
            return []


class _AttachedAgent(Agent):
    def finish(self, thread: AgentThread, link: _Link) -> None:
        """Like `close`, for a thread of ours, which can wait only by sleeping."""
        self._requests.clear()
        while self._one_thread.locked():  # a thread of the job may be starting an explanation
            thread.sleep(_TICK_SECONDS)
        self.observe()  # this also shows whether memwatch still listens
        explainer = self._running_explainer()
        if explainer and explainer.send == self.send:
            explainer.rounds.end()
            deadline = time.monotonic() + SECONDS_FOR_A_LAST_WALK
            while not explainer.finished.is_set():
                if link.is_broken or time.monotonic() > deadline:
                    explainer.cancel()
                thread.sleep(_TICK_SECONDS)
        self.is_active = False
        self.close()


class _Attachment:
    def __init__(self, setup: AttachSetup) -> None:
        self._thread, self._undo = AgentThread(), contextlib.ExitStack()
        self._hooked: set[str] = set()
        with self._undo as undo:
            self._link = _Link(setup.address)
            undo.callback(self._link.close)
            self._agent = _AttachedAgent(self._link, setup.options, _home(), setup.started)
            self._finder = LoopFinder(self._agent)
            undo.callback(patches.undo_all)
            undo.callback(tracemalloc_sharing.hide_from_job())
            undo.callback(atexit.unregister, atexit.register(self._at_exit))
            self._undo = undo.pop_all()

    def start(self) -> None:
        try:
            self._thread.start(self._run)
        except RuntimeError:
            self.remove()
            raise

    def remove(self) -> None:
        global _current
        self._agent.is_active, _current = False, None
        self._undo.close()

    def _run(self) -> None:
        agent, link = self._agent, self._link
        try:
            # The loader's thread ends in this time, so that the first sample does not include it.
            self._thread.sleep(_TICK_SECONDS)
            agent.observe()
            Timer(agent, _is_importing_a_framework).start()
            while agent.is_active and not (link.is_over or agent.is_closing):
                self._hook_frameworks()
                self._thread.sleep(_TICK_SECONDS)
        except Exception as error:
            agent.give_up(error)
        finally:
            if not agent.is_closing:  # or the job is exiting, and its main thread does this
                try:
                    agent.finish(self._thread, link)
                    link.flush()
                finally:
                    self.remove()

    def _hook_frameworks(self) -> None:
        for name in registry.active_modules():
            if name not in self._hooked and not _is_importing_a_framework():
                self._hooked.add(name)
                with contextlib.suppress(AttributeError):  # an unknown version has only seconds
                    registry.BY_MODULE[name].hook_loops(sys.modules[name], self._finder)

    def _at_exit(self) -> None:
        if self._agent.is_active:
            with contextlib.suppress(KeyboardInterrupt):  # it ends the wait for a walk
                self._agent.close()
            self._link.flush()
        self._link.leave_open()


_current: _Attachment | None = None


def attach(setup: str) -> None:
    global _current
    forget_this_thread()
    if _current or any(isinstance(finder, ImportHook) for finder in sys.meta_path):
        raise RuntimeError("another memwatch is watching it from inside")
    _current = _Attachment(decode_line(setup, AttachSetup))
    _current.start()


def _home() -> object:
    """A module that was run with -m is the user's code, even if it is installed."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return SimpleNamespace(__module__=spec.name) if spec else None


def _is_importing_a_framework() -> bool:
    modules = (sys.modules.get(name) for name in registry.BY_MODULE)
    specs = (namespace(m).get("__spec__") for m in modules if isinstance(m, ModuleType))
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _in_forked_child() -> None:
    if _current:
        _current.remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
