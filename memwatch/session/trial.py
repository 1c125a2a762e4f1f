"""One target from start to finish: measure it, judge it, and explain what leaks."""

import dataclasses
import time

from msgspec.structs import replace

from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.explain.evidence import Evidence
from memwatch.gate.comparison import Gate
from memwatch.judge.conclusion import conclude
from memwatch.judge.stopping import StoppingRule
from memwatch.model import Environment, Result
from memwatch.model.events import Ended, Marked, Noted
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.processes.worker import WorkerFailed
from memwatch.session.caps import check_for_caps, check_for_trimming, unlimited_containers
from memwatch.session.follow_up import FollowUp
from memwatch.session.observer import Observer, wait_for_import
from memwatch.session.peak import trace_peak
from memwatch.session.tensor_log import with_tensor_log
from memwatch.sources.steps import StepSource, step_journal
from memwatch.sources.workers import RemoteStep, WorkerFactory


@dataclasses.dataclass
class Trial:
    target: Target
    options: Options
    workers: WorkerFactory
    observer: Observer
    gate: Gate | None = None
    results: list[Result] = dataclasses.field(default_factory=list)
    """It has the result as soon as there is a verdict, so that an interrupted run keeps it."""
    environment: Environment | None = None
    _evidence: Evidence | None = None

    def run(self) -> None:
        name = self.target.name
        self.observer.started(name)
        wait_for_import(self.workers.launcher, name, self.observer)
        result = self._examine(final=self.gate is None)
        if self.gate and (result.regressions or result.verdict == "inconclusive"):
            result = self._examine_again(result)
        if result.verdict in ("leak", "fragmentation") and self._wants_explanation(result):
            self.observer.busy_with(name, "trying remedies")
            self._follow_up.try_remedies(result, self._evidence)
            result = self._conclude()
        elif result.regressions and result.diagnosis and result.diagnosis.leaks[1:]:
            # A trial may have shown the baseline that these causes are one.
            self._follow_up.try_remedies(result, self._evidence, holders_only=True)
            result = self._conclude()
        if self.options.peak and (not result.failure or self._journal.was_killed):
            self.observer.busy_with(name, "tracing the peak")
            trace_peak(result, self.target, self.workers, self._journal.add)
            result = self._conclude()
        if self.options.tensor_log and not result.failure:
            self.observer.busy_with(name, "capturing the tensor log")
            self.results = [with_tensor_log(result, self.target, self.workers)]
        self.observer.finished(self.results[0])

    @property
    def _follow_up(self) -> FollowUp:
        return FollowUp(self.target, self.options, self.workers, self._journal.add)

    def _examine(self, *, final: bool) -> Result:
        self._measure()
        result = self._conclude()
        # A suspected regression is about to be measured again, so it need not be explained twice.
        is_suspect = result.regressions and not (final or self.options.allow_known)
        is_wanted = self.options.fingerprints or self._wants_explanation(result)
        if result.verdict != "leak" or is_suspect or not is_wanted:
            return result
        self.observer.judged(result)
        self.observer.busy_with(result.name, "explaining")
        self._evidence = self._follow_up.explain(
            result, lambda found: self.observer.traced(result.name, found)
        )
        return self._conclude()

    def _examine_again(self, first: Result) -> Result:
        """One bad measurement never fails a build: the second one decides."""
        self.observer.busy_with(first.name, "measuring again")
        if first.verdict == "inconclusive":
            budget = 2 * max(self.options.budget_seconds, first.seconds)
            self.options = replace(self.options, budget=budget)
        self._examine(final=True)
        finding = first.regressions[0] if first.regressions else "no verdict"
        self._journal.add(Noted(f"measured twice; the first time gave: {finding}"))
        return self._conclude()

    def _conclude(self) -> Result:
        result = conclude(self._journal, self.options)
        self.results = [self.gate.review(result, result.tolerance) if self.gate else result]
        return self.results[0]

    def _wants_explanation(self, result: Result) -> bool:
        passes = result.exit_code == 0 and result.verdict == "leak"
        return self.options.explain is not False and (self.options.explain_expected or not passes)

    def _measure(self) -> None:
        journal = self._journal = step_journal(self.target.name, self.options)
        self._evidence = None
        started, failure, unlimited = time.monotonic(), None, []
        try:
            with self.workers.step(self.target, clear_session=self.options.clear_session) as step:
                step.worker.call(WorkerSession.show_keys, self.options.keys)
                if mark := step.listing.expected_leak:
                    journal.add(Marked(mark))
                self.environment = step.environment()
                self._source(step).run()
                self.environment = step.environment()  # the step may have imported a framework
                check_for_caps(step, journal, self.options, journal.add)
                unlimited = unlimited_containers(step, journal, self.options)
        except WorkerFailed as failed:
            failure = failed.failure
        if unlimited:
            check_for_trimming(unlimited, self.target, self.workers, journal, self.options)
        journal.add(Ended(time.monotonic() - started, None, failure, aborted=bool(failure)))

    def _source(self, step: RemoteStep) -> StepSource:
        options, mark = self.options, step.listing.expected_leak
        rule = StoppingRule(
            options.budget_seconds,
            options.tolerance.bytes_per_iteration,
            self.workers.limits.memory,
            mark.bytes_per_iteration if mark and options.budget is None else None,
            options.longest_seconds,
        )
        if options.preset == "full" and not options.iterations:
            options = replace(options, iterations=step.listing.full_iterations)
        return StepSource(
            step,
            self._journal,
            rule,
            options,
            lambda *progress: self.observer.progressed(self.target.name, *progress),
        )
