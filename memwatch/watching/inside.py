"""Watching from within the job's own code."""

import contextlib
import os
import sys
from typing import Self

from memwatch.adapter.objects import TensorFlowObjects
from memwatch.errors import MemwatchError
from memwatch.explain.user_code import UserCode, shown_path
from memwatch.model import Failure, Result
from memwatch.model.events import Ended, Tolerance
from memwatch.monitor.subject import frozen_heap
from memwatch.probes.room import find_limit
from memwatch.processes.failures import failure_from
from memwatch.timeline import spans
from memwatch.timeline.recorder import Recorder
from memwatch.units import parse_size
from memwatch.watching.agent import Agent
from memwatch.watching.analyst import Analyst
from memwatch.watching.request import DEFAULT_TOLERANCE, Request
from memwatch.watching.tracing import spool_file, with_timeline

FilePath = str | os.PathLike[str]


def request_from(
    tolerance: float | str,
    limit: float | str | None,
    explain: bool,
    record: FilePath | None,
    trace: FilePath | None,
    stop_before_limit: bool,
    checkpoint: FilePath | None,
) -> Request:
    request = Request(
        tolerance=Tolerance.parse(tolerance),
        limit=None if limit is None else parse_size(limit),
        explain=explain,
        record=None if record is None else os.path.abspath(record),
        trace=None if trace is None else os.path.abspath(trace),
        stop_before_limit=stop_before_limit,
        checkpoint=None if checkpoint is None else os.path.abspath(checkpoint),
    )
    request.check_paths()
    return request


class LocalWatch:
    """An agent and its analyst, in one process."""

    def __init__(self, name: str, request: Request) -> None:
        self._name, self._request, self._pid = name, request, os.getpid()
        self._cleanup = contextlib.ExitStack()
        self.analyst = Analyst(name, request, find_limit(request.limit))
        self.agent = Agent(self.analyst.handle, request, UserCode(None, TensorFlowObjects()))
        self._cleanup.enter_context(frozen_heap())
        self._final: Result | None = None
        # Under `memwatch watch --trace`, the spans are already being recorded.
        self._traces = request.traces and spans.recorder is None
        self._spool = self._cleanup.enter_context(spool_file()) if self._traces else None
        if self._spool:
            self.agent.recorder = Recorder(self._spool, self.agent.sampler.rough_live_bytes)

    @property
    def result(self) -> Result:
        return self._final or self.analyst.conclusion().results[0]

    def finish(self, error: BaseException | None = None) -> None:
        if self._final or os.getpid() != self._pid:
            return
        with self._cleanup:
            try:
                self._final = self._concluded(error)
            except Exception as fault:
                summary = f"memwatch failed: {type(fault).__name__}: {fault}"
                self._final = Result(name=self._name, verdict="error", summary=summary)

    def _concluded(self, error: BaseException | None) -> Result:
        self.agent.close()
        if self.agent.recorder:
            self.agent.recorder.close()
        failure = Failure("exception", failure_from(error).cause) if error else None
        self.analyst.handle(Ended(self.agent.seconds, None, failure))
        run = self.analyst.conclusion()
        if self._traces:
            run = with_timeline(run, self._spool, self._request, self._pid)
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
    `memwatch watch`. A stop short of the limit ends the `with` block, and the program goes on.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        steps: int | None = None,
        tolerance: float | str = DEFAULT_TOLERANCE,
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
        self._place = f"{shown_path(caller.f_code.co_filename)}:{caller.f_lineno}"
        self._name, self._steps = str(name or self._place), steps
        self._request = request_from(
            tolerance, limit, explain, record, trace, stop_before_limit, checkpoint
        )
        self._local: LocalWatch | None = None

    def __enter__(self) -> Self:
        self._local = LocalWatch(self._name, self._request)
        agent = self._local.agent
        self._clock = agent.clock("step", f"steps under the watch at {self._place}")
        agent.restart(self._clock, self._steps)
        agent.beat(self._clock, 0)
        self._clock.stop = _leave_the_block
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        was_stopped = isinstance(error, _Stopped)
        self._entered.agent.leave(self._clock, finished=error is None)
        self._entered.finish(None if was_stopped else error)
        return was_stopped

    def step(self) -> None:
        """One iteration is done. Most calls only count it."""
        self._entered.agent.beat(self._clock)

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
