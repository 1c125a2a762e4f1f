"""What follows a verdict: the explanation and the remedies, each in a fresh worker."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from memwatch.agent.steps.worker_session import STEP_LOOP, WorkerSession
from memwatch.explain.attribution import attribute
from memwatch.explain.evidence import Evidence
from memwatch.explain.remedies import (
    ALLOCATOR_REMEDIES,
    EMPTY_HOLDER,
    REMEDIES,
    next_holder_trial,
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

    def explain(self, leak: Result, on_stage: Callable[[Diagnosis], None]) -> Evidence | None:
        def emit(event: Event) -> None:
            self._emit(event)
            if isinstance(event, Explained):
                on_stage(event.diagnosis)

        if not self._options.timeout:  # a step of over a second gets time in proportion
            seconds = _EXPLAIN_SECONDS * min(_MOST_STRETCH, max(1, leak.pace))
            limits = dataclasses.replace(self._workers.limits, seconds=seconds)
            self._workers = dataclasses.replace(self._workers, limits=limits)
        evidence = None
        with (
            contextlib.suppress(WorkerFailed),
            explanation_events(emit) as listen_to,
            self._step() as step,
        ):
            listen_to(step.worker)
            step.worker.call(WorkerSession.explain, leak)
            evidence = step.worker.call(WorkerSession.evidence)
            python = self._workers.launchers.interpreter.executable
            if evidence and python != sys.executable:  # a command that it suggests needs this too
                evidence.python = python
                step.worker.on_event(Explained(STEP_LOOP, attribute(evidence)))
        return evidence

    def try_remedies(
        self, result: Result, evidence: Evidence | None, *, holders_only: bool = False
    ) -> None:
        started, diagnosis = time.monotonic(), result.diagnosis or Diagnosis()
        if evidence:
            self._try_holders(result, evidence)
            result = replace(result, diagnosis=attribute(evidence))
        remedies = [self._try(result, name) for name in worth_trying(result) if not holders_only]
        for name in ALLOCATOR_REMEDIES if keeps_freed_memory(result) and not holders_only else ():
            remedies.append(self._try(result, name))
            # Beside a leak, the explanation has already taken its time, and one remedy is enough.
            if result.verdict == "leak" and remedies[-1].outcome == "stopped":
                break
        seconds = diagnosis.seconds + time.monotonic() - started
        tried = replace(diagnosis, remedies=remedies)
        if evidence:
            tried = attribute(replace(evidence, remedies=remedies))
        self._emit(Explained(STEP_LOOP, replace(tried, seconds=seconds)))

    def _try_holders(self, result: Result, evidence: Evidence) -> None:
        """Adds to the evidence what happens when each holder is emptied."""
        libraries = {held.holder.expression: held.holder.library for held in evidence.holders}
        while trial := next_holder_trial(evidence):
            remedy = self._try(result, EMPTY_HOLDER, trial.expressions, evidence.warm_up)
            if library := libraries[trial.expressions[0]]:
                action = f"{remedy.action} (only as a test, since it belongs to {library})"
                remedy = replace(remedy, action=action)
            evidence.trials.append(replace(trial, remedy=remedy))

    @contextlib.contextmanager
    def _step(self, variables: dict[str, str] | None = None) -> Iterator[RemoteStep]:
        clears = self._options.clear_session
        with self._workers.step(self._target, clear_session=clears, variables=variables) as step:
            step.worker.call(WorkerSession.show_keys, self._options.keys)
            yield step

    def _try(
        self, result: Result, name: str, holders: tuple[str, ...] = (), warm_up: int = 0
    ) -> Remedy:
        trial, of_rss = REMEDIES[name], name in ALLOCATOR_REMEDIES
        action = trial.action.format(holder=" and ".join(holders))
        options = Options(epochs=REMEDY_EPOCHS, iterations=epoch_length(result, of_rss=of_rss))
        journal = step_journal(result.name, options)
        rule = StoppingRule(options.budget_seconds, 0, self._workers.limits.memory)
        try:
            with self._step(trial.variables) as step:
                if warm_up:
                    step.advance(warm_up, _EXPLAIN_SECONDS / 4)
                step.worker.call(WorkerSession.apply_remedy, name, list(holders))
                if of_rss:
                    step.advance(result.samples[1].iteration, _EXPLAIN_SECONDS)
                StepSource(step, journal, rule, options).run()
        except WorkerFailed as failed:
            action = f"{action} ({failed.failure.cause})"
            return Remedy(
                name=name, action=action, bytes_per_iteration=None, outcome="failed", of_rss=of_rss
            )
        return judge_remedy(name, action, result, journal.loops[0, STEP_LOOP], of_rss=of_rss)
