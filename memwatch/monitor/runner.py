"""Running many targets, each in a worker of its own."""

import functools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Self

from memwatch.errors import MemwatchError
from memwatch.gate.comparison import Gate
from memwatch.model import Run
from memwatch.monitor.bench import Bench
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.observer import Observer
from memwatch.monitor.remote import Workshop
from memwatch.monitor.settings import Settings
from memwatch.probes.limits import available_cores, available_memory
from memwatch.processes.launcher import Launcher, Stopped
from memwatch.processes.worker import Limits, WorkerFailed
from memwatch.targets.scenario import Listing
from memwatch.targets.targets import Target, resolve

_MEMORY_SHARE = 0.8
_MEMORY_PER_JOB = 4 << 30
_MOST_DEFAULT_JOBS = 4  # each worker's TensorFlow already uses every core


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the run. `run` holds what had finished."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__()
        self.run, self.signal_number = run, signal_number


class Runner:
    """A context manager. TensorFlow is imported once, when the first worker is needed."""

    def __init__(
        self, *, jobs: int | None = None, spawn: bool = False, observer: Observer | None = None
    ) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise MemwatchError(f"jobs is {jobs!r}; give 1 or more, or leave it out")
        self._jobs, self._spawn, self._observer = jobs, spawn, observer or Observer()
        self._memory = _MEMORY_SHARE * available_memory()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def list_file(self, source: str, timeout: float | None = None) -> list[Listing]:
        try:
            with Workshop(self.launcher, Limits(self._memory, timeout)).bench() as worker:
                return worker.call(Bench.list_file, source)
        except WorkerFailed as failed:
            cause = failed.failure.cause
            if failed.failure.kind != "target":
                cause = f"{source} failed on import: {cause}; check that `python {source}` ends"
            raise MemwatchError(cause) from None

    def resolve(
        self, typed: Iterable[str | Target], timeout: float | None, base: str = ""
    ) -> list[Target]:
        return resolve(typed, lambda source: self.list_file(source, timeout), base)

    def run(self, plan: list[tuple[Target, Settings]], gate: Gate | None = None) -> Run:
        """With a gate, each result is reviewed; its summary is the caller's to add."""
        with self.starting() as launcher:
            from memwatch.monitor.trial import Trial

        fitting = max(1, min(available_cores(), int(self._memory // _MEMORY_PER_JOB)))
        jobs = max(1, min(len(plan), self._jobs or min(fitting, _MOST_DEFAULT_JOBS)))
        trials = []
        for target, settings in plan:
            limits = Limits(settings.max_memory or self._memory / jobs, settings.timeout)
            printed = functools.partial(self._observer.printed, target.name)
            trials.append(
                Trial(target, settings, Workshop(launcher, limits, printed), self._observer, gate)
            )
        self._observer.planned([target.name for target, _ in plan])
        signals = self.drive([trial.run for trial in trials], jobs)
        environments = (trial.environment for trial in trials if trial.environment)
        run = Run(
            environment=next(environments, None) or describe_environment(),
            interrupted=bool(signals),
            results=[trial.result for trial in trials if trial.result],
        )
        if signals:
            raise Interrupted(run, signals[0])
        return run

    def drive(self, tasks: list[Callable[[], None]], jobs: int) -> list[int]:
        """Run tasks that use workers, `jobs` at a time. Gives the signals that cut them short."""
        launcher = self.launcher
        with _catching_signals(launcher.stop) as signals, ThreadPoolExecutor(jobs) as pool:
            try:
                launcher.wait_until_ready()
                self._observer.printed("TensorFlow", launcher.log.read_text(errors="replace"))
                futures = [pool.submit(task) for task in tasks]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except Stopped:
                pass
            except BaseException:
                launcher.stop()
                raise
        return signals

    @functools.cached_property
    def launcher(self) -> Launcher:
        return self._stack.enter_context(Launcher([Bench.__module__], fork=not self._spawn))

    @contextmanager
    def starting(self) -> Iterator[Launcher]:
        """For slow imports: SciPy loads here while the launcher loads TensorFlow.

        Signals wait, since a KeyboardInterrupt within an import can be swallowed there.
        """
        with _catching_signals(lambda: None) as received:
            yield self.launcher
        for number in received:
            signal.raise_signal(number)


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
