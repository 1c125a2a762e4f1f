"""What follows a verdict: the explanation and the remedies, each in a fresh worker."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from memwatch.agent.steps.worker_session import STEP_LOOP, WorkerSession
from memwatch.explain.remedies import (
    ALLOCATOR_REMEDIES,
    EMPTY_HOLDER,
    REMEDIES,
    without_refuted_advice,
    worth_trying,
)
from memwatch.judge.remedies import epoch_length, judge_remedy
from memwatch.judge.resident import keeps_freed_memory
from memwatch.judge.stopping import StoppingRule
from memwatch.judge.thresholds import REMEDY_EPOCHS
from memwatch.model import Diagnosis, Remedy, Result
from memwatch.model.events import Event, Explained
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.processes.worker import Worker, WorkerFailed
from memwatch.sources.steps import StepSource, step_journal
from memwatch.sources.workers import RemoteStep, WorkerFactory

_EXPLAIN_SECONDS, _MOST_STRETCH = 120.0, 4
_MOST_HOLDERS = 2

Emit = Callable[[Event], None]


@contextlib.contextmanager
def explanation_events(emit: Emit) -> Iterator[Callable[[Worker], None]]:
    """Gives a function that passes a worker's findings on. If it fails, they say so.

    The verdict stands whatever becomes of the explanation.
    """
    latest, started = Diagnosis(), time.monotonic()

    def on_event(event: Event) -> None:
        nonlocal latest
        latest = event.diagnosis if isinstance(event, Explained) else latest
        emit(event)

    try:
        yield lambda worker: setattr(worker, "on_event", on_event)
    except WorkerFailed as failed:
        missing = f"the explanation did not finish: {failed.failure.cause}"
        latest = replace(latest, missing=[*latest.missing, missing])
        raise
    finally:
        emit(Explained(STEP_LOOP, replace(latest, seconds=time.monotonic() - started)))


class FollowUp:
    def __init__(
        self, target: Target, options: Options, workers: WorkerFactory, emit: Emit
    ) -> None:
        self._target, self._options, self._emit = target, options, emit
        limits = dataclasses.replace(workers.limits, seconds=options.timeout or _EXPLAIN_SECONDS)
        self._workers = dataclasses.replace(workers, limits=limits)

    def explain(self, leak: Result, on_stage: Callable[[Diagnosis], None]) -> None:
        def emit(event: Event) -> None:
            self._emit(event)
            if isinstance(event, Explained):
                on_stage(event.diagnosis)

        if not self._options.timeout:  # a step of over a second gets time in proportion
            seconds = _EXPLAIN_SECONDS * min(_MOST_STRETCH, max(1, leak.pace))
            limits = dataclasses.replace(self._workers.limits, seconds=seconds)
            self._workers = dataclasses.replace(self._workers, limits=limits)
        with (
            contextlib.suppress(WorkerFailed),
            explanation_events(emit) as listen_to,
            self._step() as step,
        ):
            listen_to(step.worker)
            step.worker.call(WorkerSession.explain, leak)

    def try_remedies(self, result: Result) -> None:
        started, diagnosis = time.monotonic(), result.diagnosis or Diagnosis()
        remedies = [self._try(result, name, holder) for name, holder in _fitting(result)]
        for name in ALLOCATOR_REMEDIES if keeps_freed_memory(result) else ():
            remedies.append(self._try(result, name, None))
            # Beside a leak, the explanation has already taken its time, and one remedy is enough.
            if result.verdict == "leak" and remedies[-1].outcome == "stopped":
                break
        seconds = diagnosis.seconds + time.monotonic() - started
        leaks = without_refuted_advice(diagnosis.leaks, remedies)
        tried = replace(diagnosis, leaks=leaks, remedies=remedies, seconds=seconds)
        self._emit(Explained(STEP_LOOP, tried))

    def _step(
        self, variables: dict[str, str] | None = None
    ) -> contextlib.AbstractContextManager[RemoteStep]:
        return self._workers.step(
            self._target, clear_session=self._options.clear_session, variables=variables
        )

    def _try(self, result: Result, name: str, holder: str | None) -> Remedy:
        trial, of_rss = REMEDIES[name], name in ALLOCATOR_REMEDIES
        action = trial.action.format(holder=holder)
        options = Options(epochs=REMEDY_EPOCHS, iterations=epoch_length(result, of_rss=of_rss))
        journal = step_journal(result.name, options)
        rule = StoppingRule(options.budget_seconds, 0, self._workers.limits.memory)
        try:
            with self._step(trial.variables) as step:
                step.worker.call(WorkerSession.apply_remedy, name, holder)
                if of_rss:
                    step.advance(result.samples[1].iteration, _EXPLAIN_SECONDS)
                StepSource(step, journal, rule, options).run()
        except WorkerFailed as failed:
            action = f"{action} ({failed.failure.cause})"
            return Remedy(
                name=name, action=action, bytes_per_iteration=None, outcome="failed", of_rss=of_rss
            )
        return judge_remedy(name, action, result, journal.loops[0, STEP_LOOP], of_rss=of_rss)


def _fitting(result: Result) -> list[tuple[str, str | None]]:
    leaks = result.diagnosis.leaks if result.diagnosis else []
    holders = [leak.holder for leak in leaks if leak.holder and leak.holder.items_per_iteration]
    return [
        *((EMPTY_HOLDER, holder.expression) for holder in holders[:_MOST_HOLDERS]),
        *((name, None) for name in worth_trying(result)),
    ]
