"""Running many targets, each in a worker of its own."""

import functools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Protocol, Self

from memwatch.agent.builtin import builtin_scenarios
from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.errors import MemwatchError
from memwatch.frameworks import registry
from memwatch.gate.comparison import Gate
from memwatch.gate.shards import merged_environment
from memwatch.model import Environment, Result, Run
from memwatch.model.options import Options
from memwatch.model.targets import Builtin, Listing, ModelFile, Registered, Target
from memwatch.probes.gpus import visible_cards
from memwatch.probes.limits import available_cores, available_memory
from memwatch.processes.interpreter import find_interpreter
from memwatch.processes.launcher import Launchers, Stopped
from memwatch.processes.worker import Limits, WorkerFailed
from memwatch.session.observer import Observer
from memwatch.session.trial import Trial
from memwatch.sources.workers import WorkerFactory
from memwatch.targets.imports import imported_packages
from memwatch.targets.resolving import resolve

_MEMORY_SHARE = 0.8
_MEMORY_PER_JOB = 4 << 30
_MOST_DEFAULT_JOBS = 4  # each worker's TensorFlow already uses every core


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the run. `run` holds what had finished."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__()
        self.run, self.signal_number = run, signal_number


class Task(Protocol):
    """The work on one target."""

    results: list[Result]
    environment: Environment | None

    def run(self) -> None: ...


class Runner:
    """A context manager. Each framework is imported once, when the first worker needs it."""

    def __init__(
        self,
        *,
        jobs: int | None = None,
        spawn: bool = False,
        observer: Observer | None = None,
        python: str | None = None,
    ) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise MemwatchError(f"jobs is {jobs!r}; give 1 or more, or leave it out")
        self._jobs, self._spawn, self._observer = jobs, spawn, observer or Observer()
        self._memory = _MEMORY_SHARE * available_memory()
        self._interpreter = find_interpreter(python)
        self._launchers = Launchers(self._interpreter)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._launchers.__exit__()

    def list_file(self, source: str, timeout: float | None = None) -> list[Listing]:
        try:
            workers = self.workers_for(Registered(source, source), Limits(self._memory, timeout))
            with workers.worker() as worker:
                return worker.call(WorkerSession.list_file, source)
        except WorkerFailed as failed:
            cause = failed.failure.cause
            if failed.failure.kind != "target":
                cause = f"{source} failed on import: {cause}; check that `python {source}` ends"
            raise MemwatchError(cause) from None

    def resolve(
        self, typed: Iterable[str | Target], timeout: float | None, base: str = ""
    ) -> list[Target]:
        return resolve(typed, lambda source: self.list_file(source, timeout), base)

    def workers_for(self, target: Target, limits: Limits) -> WorkerFactory:
        printed = functools.partial(self._observer.printed, target.name)
        imports = imported_packages(target)
        if isinstance(target, Builtin | ModelFile):
            self._interpreter.require(imports, target.name)
        return WorkerFactory(self._launchers, limits, imports, self._spawn, printed)

    def run(self, plan: list[tuple[Target, Options]], gate: Gate | None = None) -> Run:
        """With a gate, each result is reviewed. The caller adds the gate's summary."""
        jobs = max(1, min(len(plan), self._jobs or self._default_jobs([t for t, _ in plan])))
        trials = []
        for target, options in plan:
            limits = Limits(options.max_memory or self._memory / jobs, options.timeout)
            workers = self.workers_for(target, limits)
            trials.append(Trial(target, options, workers, self._observer, gate))
        self._observer.planned([target.name for target, _ in plan])
        # The slow ones start first, so that no core is idle at the end.
        first = sorted(trials, key=lambda trial: _usual_iterations(trial.target))
        return self.run_tasks(trials, jobs, first if jobs > 1 else trials)

    def _default_jobs(self, targets: list[Target]) -> int:
        # All workers would use the first GPU, and how much of it each needs is not known yet.
        users = [t for t in targets if registry.modules_to_preload(imported_packages(t))]
        if len(users) > 1 and visible_cards():
            return 1
        return min(available_cores(), int(self._memory // _MEMORY_PER_JOB), _MOST_DEFAULT_JOBS)

    def run_tasks(self, tasks: Sequence[Task], jobs: int, order: Sequence[Task] = ()) -> Run:
        """Starts them in `order`, `jobs` at a time. Ctrl-C and SIGTERM raise `Interrupted`."""
        with _catching_signals(self._launchers.stop) as signals, ThreadPoolExecutor(jobs) as pool:
            try:
                futures = [pool.submit(task.run) for task in order or tasks]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except Stopped:
                pass
            except BaseException:
                self._launchers.stop()
                raise
        environments = [task.environment for task in tasks if task.environment]
        run = Run(
            environment=merged_environment(environments or [self._interpreter.environment()]),
            interrupted=bool(signals),
            results=[result for task in tasks for result in task.results],
        )
        if signals:
            raise Interrupted(run, signals[0])
        return run


def _usual_iterations(target: Target) -> int:
    """Nothing is known of the user's own targets before they run."""
    is_ours = isinstance(target, Builtin)
    return builtin_scenarios()[target.name].listing.full_iterations if is_ours else 0


@contextmanager
def _catching_signals(react: Callable[[], None]) -> Iterator[list[int]]:
    received: list[int] = []

    def catch(number: int, frame: object) -> None:
        received.append(number)
        react()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
