"""`memwatch watch --pid N --attach`: a running process, seen from inside."""

import contextlib
import math
import time

from msgspec.structs import replace

from memwatch.model import Environment, Run
from memwatch.model.events import Announced, Ended, Noted, Started
from memwatch.model.options import Options
from memwatch.probes.room import find_limit
from memwatch.processes.attach import attached_agent
from memwatch.processes.running import RunningProcess
from memwatch.session.recording import Recording
from memwatch.session.subscription import Subscription, import_the_fit
from memwatch.sources.attached import detach, follow_attached
from memwatch.sources.outside import OutsideSource, cgroup_notes

_SECONDS_TO_EXIT = 0.5
"""A process closes its descriptors a moment before it counts as ended."""
_AGENT_GONE = "the agent has left the process, which was watched from outside after that"
_AGENT_STAYS = "the agent had not left when memwatch ended; it leaves as soon as it can run"


def watch_attached(
    pid: int, options: Options, subscription: Subscription, duration: float | None
) -> Run:
    """Watches until the process ends, the time is up, or memwatch is interrupted."""
    running = RunningProcess(pid)
    import_the_fit()
    began, limit = time.monotonic(), find_limit(options.limit, pid)
    explains = options.explain is not False
    started = Started.of(
        "job",
        subscription.name or running.name,
        options,
        Environment(python=""),
        limit,
        explains=explains,
    )
    started = replace(started, age=running.age)
    with (
        contextlib.closing(Recording(started, options.record)) as recording,
        attached_agent(running, options, began) as (channel, first_event),
    ):
        session = subscription.start_session(recording, options)
        deadline = time.monotonic() + (math.inf if duration is None else duration)

        def goes_on(after_seconds: float = 0) -> bool:
            time.sleep(after_seconds)
            return running.is_alive() and time.monotonic() < deadline

        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            session.handle(first_event)
            session.handle(Announced(f"attached to {running.name}; Ctrl-C ends only the watch"))
            for note in cgroup_notes(pid, limit):
                session.handle(note)
            if not follow_attached(channel, session.handle, goes_on) and goes_on(_SECONDS_TO_EXIT):
                session.handle(Noted(_AGENT_GONE, urgent=True))
                stops = options.stops_before_limit
                outside = OutsideSource(pid, session.handle, limit, began, stops=stops, process=1)
                outside.follow(goes_on)
        has_left = False
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            has_left = detach(channel, session.handle)
        if not running.is_alive():
            session.handle(Noted("the process has ended; only its parent can see how"))
        elif not has_left:
            session.handle(Noted(_AGENT_STAYS))
        session.handle(Ended(time.monotonic() - began))
        return session.run()
