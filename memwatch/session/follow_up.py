"""What follows a verdict: the explanation and the remedies, each in a fresh worker."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from memwatch.agent.steps.worker_session import STEP_LOOP, WorkerSession
from memwatch.explain.remedies import EMPTY_HOLDER, REMEDIES
from memwatch.judge.remedies import epoch_length, judge_remedy
from memwatch.judge.stopping import StoppingRule
from memwatch.judge.thresholds import REMEDY_EPOCHS
from memwatch.model import Diagnosis, Remedy, Result
from memwatch.model.events import Event, Explained
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.processes.worker import Worker, WorkerFailed
from memwatch.sources.steps import StepSource, step_journal
from memwatch.sources.workers import RemoteStep, WorkerFactory

_EXPLAIN_SECONDS = 120.0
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

    def explain(self, leak: Result) -> None:
        with (
            contextlib.suppress(WorkerFailed),
            explanation_events(self._emit) as listen_to,
            self._step() as step,
        ):
            listen_to(step.worker)
            step.worker.call(WorkerSession.explain, leak)

    def try_remedies(self, result: Result) -> None:
        started, diagnosis = time.monotonic(), result.diagnosis or Diagnosis()
        remedies = [self._try(result, name, holder) for name, holder in _fitting(result)]
        seconds = diagnosis.seconds + time.monotonic() - started
        self._emit(Explained(STEP_LOOP, replace(diagnosis, remedies=remedies, seconds=seconds)))

    def _step(
        self, variables: dict[str, str] | None = None
    ) -> contextlib.AbstractContextManager[RemoteStep]:
        return self._workers.step(
            self._target, clear_session=self._options.clear_session, variables=variables
        )

    def _try(self, result: Result, name: str, holder: str | None) -> Remedy:
        trial = REMEDIES[name]
        action = trial.action.format(holder=holder)
        options = Options(epochs=REMEDY_EPOCHS, iterations=epoch_length(result))
        journal = step_journal(result.name, options)
        rule = StoppingRule(options.budget_seconds, 0, self._workers.limits.memory)
        try:
            with self._step(trial.variables) as step:
                step.worker.call(WorkerSession.apply_remedy, name, holder)
                StepSource(step, journal, rule, options).run()
        except WorkerFailed as failed:
            action = f"{action} ({failed.failure.cause})"
            return Remedy(name=name, action=action, bytes_per_iteration=None, outcome="failed")
        return judge_remedy(name, action, result, journal.loops[0, STEP_LOOP])


def _fitting(result: Result) -> list[tuple[str, str | None]]:
    leaks = result.diagnosis.leaks if result.diagnosis else []
    holders = [leak.holder for leak in leaks if leak.holder and leak.holder.items_per_iteration]
    return [
        *((EMPTY_HOLDER, holder.expression) for holder in holders[:_MOST_HOLDERS]),
        *((name, None) for name, trial in REMEDIES.items() if trial.fits(result)),
    ]
