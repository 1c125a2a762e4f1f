"""Asking a step for its containers with a cap, once its samples show growth."""

import contextlib
import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from memwatch.agent.steps.worker_session import STEP_LOOP, WorkerSession
from memwatch.judge.conclusion import conclude
from memwatch.judge.thresholds import LEAST_CAP_SHARE
from memwatch.model import HEAP_SIGNALS, Cap
from memwatch.model.events import Capped, Event
from memwatch.model.journal import Journal
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.processes.worker import WorkerFailed
from memwatch.sources.steps import MeasuredStep
from memwatch.sources.workers import RemoteStep, WorkerFactory

_TRIAL_SECONDS = 90.0


def check_for_caps(
    step: MeasuredStep, journal: Journal, options: Options, emit: Callable[[Event], None]
) -> None:
    result = conclude(journal, options)
    rate = result.bytes_per_iteration
    if result.verdict == "leak" or (result.verdict == "inconclusive" and rate > 0):
        emit(Capped(STEP_LOOP, result.iterations, step.find_caps(rate)))


def unlimited_containers(step: RemoteStep, journal: Journal, options: Options) -> list[Cap]:
    """The containers that state no cap, if they hold a notable part of a leak."""
    result = conclude(journal, options)
    if result.verdict != "leak" or result.signal not in HEAP_SIGNALS:
        return []
    least = LEAST_CAP_SHARE * result.bytes_per_iteration
    found = step.worker.call(WorkerSession.grown_containers)
    return found if any(cap.bytes_per_iteration > least for cap in found) else []


def check_for_trimming(
    growing: list[Cap], target: Target, workers: WorkerFactory, journal: Journal, options: Options
) -> None:
    """Fills those containers in a fresh worker. If that worker fails, they have shown no cap."""
    limits = dataclasses.replace(workers.limits, seconds=workers.limits.seconds or _TRIAL_SECONDS)
    quiet = dataclasses.replace(workers, limits=limits, on_output=None)
    most_bytes = journal.started.limit.bytes if journal.started.limit else limits.memory
    with contextlib.suppress(WorkerFailed), quiet.step(target, clear_session=False) as step:
        step.worker.call(WorkerSession.show_keys, options.keys)
        found = step.worker.call(WorkerSession.find_limits, growing, most_bytes)
        if stated := journal.loops[0, STEP_LOOP].capped:
            journal.add(replace(stated, caps=[*stated.caps, *found]))
