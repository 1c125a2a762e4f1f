"""One target from start to finish: measure it, judge it, and explain what leaks."""

import dataclasses
import time

from msgspec.structs import replace

from memwatch.gate.comparison import Gate
from memwatch.model import Cap, Environment, Failure, Result
from memwatch.monitor import acceptance
from memwatch.monitor.bench import Bench
from memwatch.monitor.follow_up import FollowUp
from memwatch.monitor.loop import Loop
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import RemoteSubject, Workshop
from memwatch.monitor.settings import Settings
from memwatch.monitor.stopping import StoppingRule
from memwatch.monitor.tensor_log import with_tensor_log
from memwatch.processes.worker import WorkerFailed
from memwatch.targets.targets import Target


@dataclasses.dataclass
class Trial:
    target: Target
    settings: Settings
    workshop: Workshop
    observer: Observer
    gate: Gate | None = None
    result: Result | None = None
    """Set as soon as there is a verdict, so that an interrupted run keeps it."""
    environment: Environment | None = None

    def run(self) -> None:
        self.observer.started(self.target.name)
        result = self._examine(final=self.gate is None)
        if self.gate and (result.regressions or result.verdict == "inconclusive"):
            result = self._examine_again(result)
        if result.verdict in ("leak", "fragmentation") and self._explanation_wanted(result):
            result = self.result = self._follow_up.with_remedies(result)
        if self.settings.tensor_log and not result.failure:
            self.observer.busy_with(result.name, "capturing the tensor log")
            result = self.result = with_tensor_log(result, self.target, self.workshop)
        self.observer.finished(result)

    @property
    def _follow_up(self) -> FollowUp:
        return FollowUp(self.target, self.settings, self.workshop, self.observer)

    def _examine(self, *, final: bool) -> Result:
        result = self.result = self._reviewed(self._measure())
        # A suspect is about to be measured again, so it need not be explained twice.
        suspect = result.regressions and not (final or self.settings.allow_known)
        wanted = self.settings.fingerprints or self._explanation_wanted(result)
        if result.verdict == "leak" and wanted and not suspect:
            self.observer.judged(result)
            explained = acceptance.with_catalogue(self._follow_up.explained(result), self.settings)
            result = self.result = self._reviewed(explained)
        return result

    def _examine_again(self, first: Result) -> Result:
        """One bad measurement never fails a build: the second one decides."""
        self.observer.busy_with(first.name, "measuring again")
        if first.verdict == "inconclusive":
            self.settings = dataclasses.replace(self.settings, budget=2 * self.settings.seconds)
        second = self._examine(final=True)
        finding = first.regressions[0] if first.regressions else "no verdict"
        note = f"measured twice; the first time gave: {finding}"
        self.result = replace(second, notes=[*second.notes, note])
        return self.result

    def _reviewed(self, result: Result) -> Result:
        return self.gate.review(result, self.settings.tolerance) if self.gate else result

    def _explanation_wanted(self, result: Result) -> bool:
        passes = result.exit_code == 0 and result.verdict == "leak"
        return self.settings.explain is not False and (self.settings.explain_expected or not passes)

    def _measure(self) -> Result:
        name, settings = self.target.name, self.settings
        subject = loop = failure = None
        caps: list[Cap] = []
        started = time.monotonic()
        try:
            with self.workshop.subject(
                self.target, clear_session=settings.clear_session
            ) as subject:
                self.environment = subject.environment
                loop = self._loop(subject)
                loop.run()
                if loop.judged(name).verdict == "leak":
                    caps = subject.worker.call(Bench.weigh_caps)
        except WorkerFailed as failed:
            failure = failed.failure
        result = loop.judged(name, caps) if loop else Result(name=name, verdict="error")
        result = replace(_with_failure(result, failure), seconds=time.monotonic() - started)
        mark = subject.listing.expected_leak if subject else None
        return acceptance.with_rss_limit(
            acceptance.with_expectation(result, mark, settings), settings
        )

    def _loop(self, subject: RemoteSubject) -> Loop:
        mark = subject.listing.expected_leak
        rule = StoppingRule(
            self.settings.seconds,
            self.settings.tolerance,
            self.workshop.limits.memory,
            mark.bytes_per_iteration if mark and self.settings.budget is None else None,
        )
        full = subject.listing.full_iterations if self.settings.preset == "full" else None
        return Loop(
            subject,
            rule,
            self.settings.epochs,
            self.settings.iterations or full,
            lambda *progress: self.observer.progressed(self.target.name, *progress),
        )


def _with_failure(result: Result, failure: Failure | None) -> Result:
    if failure is None:
        return result
    if result.verdict == "leak":
        return replace(result, failure=failure)
    return Result(
        name=result.name,
        verdict="error",
        summary=failure.cause,
        failure=failure,
        iterations=result.iterations,
        samples=result.samples,
    )
