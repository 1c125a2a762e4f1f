"""One target from start to finish: measure it, judge it, and explain what leaks."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from memwatch.monitor import acceptance
from memwatch.monitor.bench import Bench
from memwatch.monitor.follow_up import FollowUp
from memwatch.monitor.loop import Loop
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import RemoteSubject, Workshop
from memwatch.monitor.settings import Settings
from memwatch.monitor.stopping import StoppingRule
from memwatch.result import Cap, Environment, Failure, Result
from memwatch.suite.targets import Target
from memwatch.workers.worker import WorkerFailed


@dataclass
class Trial:
    target: Target
    settings: Settings
    workshop: Workshop
    observer: Observer
    result: Result | None = None
    """Set as soon as there is a verdict, so that an interrupted run keeps it."""
    environment: Environment | None = None

    def run(self) -> None:
        self.observer.started(self.target.name)
        follow_up = FollowUp(self.target, self.settings, self.workshop, self.observer)
        self.result = self._measure()
        if self._wants_explaining(self.result):
            self.observer.judged(self.result)
            if self.result.verdict == "leak":
                explained = follow_up.explained(self.result)
                self.result = acceptance.with_catalogue(explained, self.settings)
            self.result = follow_up.with_remedies(self.result)
        self.observer.finished(self.result)

    def _wants_explaining(self, result: Result) -> bool:
        if result.verdict not in ("leak", "fragmentation") or self.settings.explain is False:
            return False
        return self.settings.explain_expected or not result.accepted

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
