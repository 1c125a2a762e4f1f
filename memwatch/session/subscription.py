"""What the caller of a watch adds to it."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from memwatch.model.options import Options
from memwatch.session.recording import Recording

if TYPE_CHECKING:
    from memwatch.session.job import JobSession


class Subscription(NamedTuple):
    name: str | None = None
    """What to call the job, in place of its script or command."""
    on_start: Callable[["JobSession"], None] | None = None
    """It is given the session before the first event."""

    def start_session(self, recording: Recording, options: Options) -> "JobSession":
        # The judge is imported only now, so that the job does not wait for NumPy.
        from memwatch.session.job import JobSession

        session = JobSession(recording, options)
        if self.on_start:
            self.on_start(session)
        return session


def import_the_fit() -> None:
    """Before a watch that Ctrl-C ends, say: an import that it interrupts leaves NumPy broken."""
    importlib.import_module("memwatch.judge.signals")
