"""Until a training or serving loop is found, memwatch samples once a second."""

import sys
from collections.abc import Callable

import psutil

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.imports import files_being_imported
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.threads import AgentThread
from memwatch.model import FEWEST_EPOCHS

_TICK_SECONDS = 0.25
_QUIET_SECONDS = 2.0
"""Seconds are counted again once no loop has run for this long."""
_MODULES_OF_AN_IMPORT = 20
_LONGEST_IMPORT_SECONDS = 120.0
"""After this long, the job's work is taken to run within the import."""
_ITERATIONS_OF_A_LOOP = 5
_SUDDEN_RISE_SHARE = 0.02


class Timer:
    """An import or a real loop ends the current count of seconds, and a new one follows it."""

    def __init__(self, agent: Agent, is_importing: Callable[[], bool]) -> None:
        self._agent, self._is_importing = agent, is_importing
        self.thread = AgentThread()
        self._loop: JobLoop | None = None
        self._began, self._iterations_before = 0.0, 0
        self._modules, self._outside_imports_at = len(sys.modules), agent.seconds

    def start(self, delay: float = _TICK_SECONDS, work: Callable[[], None] | None = None) -> None:
        """`work` takes the place of `run` on the timer's thread."""

        def after_the_delay() -> None:
            self.thread.sleep(delay)
            (work or self.run)()

        self.thread.start(after_the_delay)

    def run(self, goes_on: Callable[[], bool] = lambda: True) -> None:
        try:
            self._process = psutil.Process()
            while self._agent.is_active and not self._agent.is_closing and goes_on():
                self._agent.take_requests()
                self._agent.send_postponed()
                self._agent.report_returns()
                self._notice_sudden_growth()
                self._count_seconds()
                self.thread.sleep(_TICK_SECONDS)
        except Exception as error:
            self._agent.give_up(error)

    def _notice_sudden_growth(self) -> None:
        """Late in a long job, the next sample may be half a minute away."""
        loop, rss = self._agent.latest_loop, self._process.memory_info().rss
        if loop and loop.latest and rss > (1 + _SUDDEN_RISE_SHARE) * loop.latest.rss:
            loop.sample_soon(self._agent.seconds)

    def _is_in_a_librarys_import(self) -> bool:
        """On a busy machine or a network drive, an import adds only a few modules at a time."""
        if all(map(self._agent.code.owns, files_being_imported())):
            self._outside_imports_at = self._agent.seconds
            return False
        return self._agent.seconds - self._outside_imports_at < _LONGEST_IMPORT_SECONDS

    def _count_seconds(self) -> None:
        agent, loop = self._agent, self._loop
        modules_before, self._modules = self._modules, len(sys.modules)
        imports = self._is_importing() or self._modules - modules_before > _MODULES_OF_AN_IMPORT
        imports = self._is_in_a_librarys_import() or imports
        if loop is None:
            if not imports and agent.seconds - agent.last_iteration_at > _QUIET_SECONDS:
                self._loop = agent.new_loop(
                    "second", "seconds outside any training or serving loop"
                )
                self._began, self._iterations_before = agent.seconds, agent.iterations
                agent.count(self._loop, 0)
        elif imports or agent.iterations - self._iterations_before >= _ITERATIONS_OF_A_LOOP:
            agent.end_loop(loop, forget=loop.count <= FEWEST_EPOCHS)
            self._loop = None
        elif passed := int(agent.seconds - self._began) - loop.count:
            agent.count(loop, passed)
