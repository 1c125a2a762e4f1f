"""`run --peak`: the set-up and some calls of a step, traced in a worker of their own."""

import contextlib
from collections.abc import Callable

from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.model import Result
from memwatch.model.events import Event, PeakOffered
from memwatch.model.targets import Target
from memwatch.processes.worker import WorkerFailed
from memwatch.sources.peak import PeakSource
from memwatch.sources.workers import WorkerFactory

_SECONDS = 5.0
_SLOWDOWN = 3
"""A step that ran out of memory gets this many times as long to do so again under tracing."""


def trace_peak(
    result: Result, target: Target, workers: WorkerFactory, emit: Callable[[Event], None]
) -> None:
    """Tracing would change the samples, so the worker that was measured is not used."""
    source = PeakSource(emit)
    iterations, seconds = result.iterations, _SECONDS
    if result.failure:
        iterations, seconds = 1 << 62, max(seconds, _SLOWDOWN * result.seconds)
    # A worker that passes its memory cap again has still sent its allocations.
    with contextlib.suppress(WorkerFailed), workers.worker() as worker:
        worker.on_event = lambda e: source.follow(e) if isinstance(e, PeakOffered) else emit(e)
        worker.call(WorkerSession.place, workers.workload)
        worker.call(WorkerSession.trace_peak, True)
        worker.call(WorkerSession.load, target)
        worker.call(WorkerSession.set_up)
        worker.call(WorkerSession.start, False)
        worker.call(WorkerSession.advance, iterations, seconds)
        worker.call(WorkerSession.trace_peak, False)
        worker.call(WorkerSession.tear_down)
    source.finish()
