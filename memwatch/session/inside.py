"""Watching from within the job's own code."""

import contextlib
import os
import sys
from typing import Self

from memwatch.agent.environment import describe_environment
from memwatch.agent.failures import job_failure
from memwatch.agent.job.agent import Agent
from memwatch.agent.job.imports import import_tracers
from memwatch.agent.timeline import spans
from memwatch.agent.timeline.recorder import Recorder
from memwatch.cells import format_place
from memwatch.errors import MemwatchError
from memwatch.explain import tracemalloc_sharing
from memwatch.explain.user_code import shown_path
from memwatch.hook_registry import Hooks
from memwatch.judge.conclusion import conclude
from memwatch.model import Failure, Result
from memwatch.model.events import Ended, Event, ExplainRequest, Started
from memwatch.model.journal import Journal
from memwatch.model.options import DEFAULT_JOB_TOLERANCE, Options
from memwatch.probes.room import find_limit
from memwatch.session.job import JobSession
from memwatch.session.job_files import check_job_files
from memwatch.session.recording import Recording
from memwatch.session.subscription import import_the_fit
from memwatch.session.timeline import spool_file, with_timeline

FilePath = str | os.PathLike[str]


def watch_options(
    tolerance: float | str,
    limit: float | str | None,
    explain: bool,
    record: FilePath | None,
    trace: FilePath | None,
    stop_before_limit: bool,
    checkpoint: FilePath | None,
) -> Options:
    options = Options().updated(
        tolerance=tolerance,
        limit=limit,
        explain=bool(explain),
        record=record,
        trace=trace,
        stop_before_limit=stop_before_limit,
        checkpoint=checkpoint,
    )
    check_job_files(options)
    # The judge would import NumPy in the middle of the loop, where it would be taken for growth.
    import_the_fit()
    if explain:
        import_tracers()
    return options


class _DirectLink:
    """Joins an agent to a session in the same process."""

    def __init__(self, session: JobSession) -> None:
        self._session = session
        self._requests: list[ExplainRequest] = []

    def send(self, event: Event) -> None:
        if request := self._session.handle(event):
            self._requests.append(request)

    def requests(self) -> list[ExplainRequest]:
        requests, self._requests = self._requests, []
        return requests


class LocalWatch:
    """An agent and its session, in one process."""

    def __init__(self, name: str, options: Options) -> None:
        self._options, self._pid = options, os.getpid()
        limit, explains = find_limit(options.limit), bool(options.explain)
        started = Started.of("job", name, options, describe_environment(), limit, explains=explains)
        self._cleanup = contextlib.ExitStack()
        recording = self._cleanup.enter_context(
            contextlib.closing(Recording(started, options.record))
        )
        self._session = JobSession(recording, options)
        self.agent = Agent(_DirectLink(self._session), options)
        hooks = Hooks()
        self._cleanup.callback(hooks.remove)
        tracemalloc_sharing.hide_from_job(hooks)
        self._final: Result | None = None
        # Under `memwatch watch --trace`, the spans are already being recorded.
        self._records_spans = options.records_spans and spans.recorder is None
        self._spool = self._cleanup.enter_context(spool_file()) if self._records_spans else None
        if self._spool:
            self.agent.recorder = Recorder(self._spool, self.agent.sampler.rough_live_bytes)

    @property
    def result(self) -> Result:
        return self._final or self._session.run().results[0]

    def finish(self, error: BaseException | None = None) -> None:
        if self._final or os.getpid() != self._pid:
            return
        with self._cleanup:
            try:
                self._final = self._concluded(error)
            except Exception as fault:
                cause = f"memwatch failed: {type(fault).__name__}: {fault}"
                journal = Journal(self._session.journal.started)
                journal.add(Ended(self.agent.seconds, None, Failure("exception", cause)))
                self._final = conclude(journal, self._options)

    def _concluded(self, error: BaseException | None) -> Result:
        self.agent.close(waits=lambda: not isinstance(error, KeyboardInterrupt))
        if self.agent.recorder:
            self.agent.recorder.close()
        self._session.handle(Ended(self.agent.seconds, None, job_failure(error) if error else None))
        run = self._session.run()
        if self._records_spans:
            run = with_timeline(run, self._spool, self._options, self._pid)
        return run.results[0]


class _Stopped(BaseException):
    """Not an Exception, which the job's own loop might catch."""


class watch:
    """Watches a loop of your own. Call `step()` at the same point of each iteration.

        with memwatch.watch(steps=len(batches)) as job:
            for batch in batches:
                train(batch)
                job.step()
        print(job.result.verdict)

    `steps` is the loop's whole length, where it is known. The other arguments are the flags of
    `memwatch watch`. A stop before the limit ends the `with` block, and the program goes on.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        steps: int | None = None,
        tolerance: float | str = DEFAULT_JOB_TOLERANCE,
        limit: float | str | None = None,
        explain: bool = True,
        record: FilePath | None = None,
        trace: FilePath | None = None,
        stop_before_limit: bool = False,
        checkpoint: FilePath | None = None,
    ) -> None:
        if steps is not None and (not isinstance(steps, int) or steps < 0):
            raise MemwatchError(f"steps is {steps!r}; give the loop's length, or leave it out")
        caller = sys._getframe(1)
        self._place = format_place(shown_path(caller.f_code.co_filename), caller.f_lineno)
        self._name, self._steps = str(name or self._place), steps
        self._options = watch_options(
            tolerance, limit, explain, record, trace, stop_before_limit, checkpoint
        )
        self._local: LocalWatch | None = None

    def __enter__(self) -> Self:
        self._local = LocalWatch(self._name, self._options)
        agent = self._local.agent
        self._loop = agent.new_loop("step", f"steps under the watch at {self._place}")
        agent.restart(self._loop, self._steps)
        agent.count(self._loop, 0)
        self._loop.stop = _leave_the_block
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        was_stopped = isinstance(error, _Stopped)
        self._entered.agent.end_loop(self._loop, finished=error is None)
        self._entered.finish(None if was_stopped else error)
        return was_stopped

    def step(self) -> None:
        """One iteration is done. Most calls only count it."""
        self._entered.agent.count(self._loop)

    @property
    def result(self) -> Result:
        """The verdict so far, or the final one after the block."""
        return self._entered.result

    def _repr_html_(self) -> str | None:
        return self.result._repr_html_() if self._local else None

    @property
    def _entered(self) -> LocalWatch:
        if self._local is None:
            raise MemwatchError("the watch has not begun; write `with memwatch.watch() as job:`")
        return self._local


def _leave_the_block() -> None:
    raise _Stopped
