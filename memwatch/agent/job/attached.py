"""The agent in a process that was already running. It removes itself when memwatch goes away."""

import os
import socket
import struct
import sys

from msgspec.structs import replace

from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.imports import import_tracers as import_tracers
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.script import Script
from memwatch.agent.job.threads import forget_this_thread
from memwatch.agent.job.timer import Timer
from memwatch.agent.job.watched_process import WatchedProcess
from memwatch.channel import decode_line
from memwatch.model.events import Event, ExplainRequest

_CREDENTIALS = struct.Struct("iII")  # the process, the user and the group


class _Link(ChannelLink):
    """memwatch ends the watch by shutting its side of the channel, as its death also does."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.is_over = self.is_broken = False
        # If memwatch has gone already, anyone could have made a socket at its address.
        peer = self._connected().socket.getsockopt(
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


class _AttachedProcess(WatchedProcess):
    _link: _Link

    def _follow(self) -> None:
        self._timer = Timer(self.agent, self.imports.is_importing)
        self._timer.start(work=self._watch)

    def _watch(self) -> None:
        agent, link = self.agent, self._link
        try:
            agent.observe()  # the loader's thread has ended by now, so it is not counted
            self._timer.run(self._goes_on)
        finally:
            if not agent.is_closing:  # or the job is exiting, and its main thread does this
                try:
                    agent.close(waits=lambda: not link.is_broken, sleep=self._timer.thread.sleep)
                    link.flush()
                finally:
                    self.remove()

    def _goes_on(self) -> bool:
        # A finder could not be taken out again, because another thread may be using the list.
        self.imports.hook_imported()
        return not self._link.is_over

    def _after_fork(self) -> None:
        self.remove()


def attach(setup_line: str) -> None:
    forget_this_thread()
    if WatchedProcess.current:
        raise RuntimeError("another memwatch is watching it from inside")
    setup: JobSetup = decode_line(setup_line, JobSetup)
    if spec := getattr(sys.modules.get("__main__"), "__spec__", None):
        setup = replace(setup, script=Script(spec.name, [], is_module=True))
    link = _Link(setup.address)
    try:
        process = _AttachedProcess(setup, link)
    except Exception:
        link.close()
        raise
    process.start()
