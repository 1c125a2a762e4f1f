"""A watched script as a source of events."""

import contextlib
import time
from collections.abc import Callable

from memwatch.channel import Channel
from memwatch.model.events import Event, ExplainRequest
from memwatch.processes.job import JobProcess
from memwatch.processes.listener import Listener

Handle = Callable[[Event], ExplainRequest | None]

_POLL_SECONDS, _ACCEPT_SECONDS = 0.2, 0.02
_SECONDS_TO_RECONNECT = 3.0


def follow_agents(listener: Listener, job: JobProcess, handle: Handle) -> int:
    """Passes on the events of the agent, and of the next one after each `os.exec`.

    It returns when the job has ended, or goes on without an agent. The result is the number of
    agents that it heard from.
    """
    agents, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        was_running = job.runs_after(0)
        if channel := listener.accept(_ACCEPT_SECONDS if was_running else 0):
            with contextlib.closing(channel), contextlib.suppress(ConnectionError):
                _serve(channel, job, handle)
            agents, deadline = agents + 1, time.monotonic() + _SECONDS_TO_RECONNECT
        elif not was_running:
            break
    return agents


def _serve(channel: Channel, job: JobProcess, handle: Handle) -> None:
    # A child of the job may still have the other end open, so the job's exit is checked too.
    while (has_event := channel.has_message(_POLL_SECONDS)) or job.runs_after(0):
        try:
            event = channel.receive(Event) if has_event else None
        except ValueError:  # a KeyboardInterrupt in the job can tear a line
            continue
        with contextlib.suppress(ConnectionError):  # its last events are still to be read
            if request := event and handle(event):
                channel.send(request, _POLL_SECONDS)
            channel.flush(0)
