"""The agent in an attached process as a source of events."""

import contextlib
import socket
import time
from collections.abc import Callable

from memwatch.agent.job.agent import SECONDS_FOR_A_LAST_WALK
from memwatch.channel import Channel
from memwatch.model.events import Event
from memwatch.sources.job import Handle

_POLL_SECONDS = 0.2
_SECONDS_TO_LEAVE = SECONDS_FOR_A_LAST_WALK + 10.0


def follow_attached(channel: Channel, handle: Handle, goes_on: Callable[[], bool]) -> bool:
    """Passes on events for as long as `goes_on` says. Returns whether the agent is still there."""
    try:
        while goes_on():
            if not channel.has_message(_POLL_SECONDS):
                continue
            try:
                event = channel.receive(Event)
            except ValueError:  # a KeyboardInterrupt in the job can tear a line
                continue
            with contextlib.suppress(ConnectionError):  # its last events are still to be read
                if request := handle(event):
                    channel.send(request, _POLL_SECONDS)
                channel.flush(0)
    except ConnectionError:
        return False
    return True


def detach(channel: Channel, handle: Handle) -> bool:
    """Tells the agent to go, and passes on its last events. Returns whether it has gone."""
    with contextlib.suppress(OSError):
        channel.socket.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    return not follow_attached(channel, handle, lambda: time.monotonic() < deadline)
