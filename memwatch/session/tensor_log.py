"""Capturing TensorFlow's memory log for a target, and diagnosing it."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from memwatch.agent.environment import describe_environment
from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.errors import MemwatchError
from memwatch.judge.conclusion import conclude
from memwatch.model import Result
from memwatch.model.events import Started
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.processes.worker import Worker, WorkerFailed
from memwatch.sources.logs.reader import LogReader
from memwatch.sources.logs.tensorflow_log import VARIABLES
from memwatch.sources.workers import WorkerFactory

_ITERATIONS, _SECONDS = 200, 5.0


def with_tensor_log(result: Result, target: Target, workers: WorkerFactory) -> Result:
    """Uses a separate worker, because logging slows the step and changes what it allocates."""
    with tempfile.TemporaryDirectory(dir=workers.launcher.scratch) as folder:
        path = Path(folder, "tensor.log")
        started = Started.of("log", "the tensor log", Options(), describe_environment())
        try:
            with workers.worker(VARIABLES) as worker:
                worker.call(WorkerSession.redirect_errors, str(path))
                worker.call(WorkerSession.load, target)
                worker.call(WorkerSession.set_up)
                worker.call(WorkerSession.start, False)
                _run_ops(worker)
                iterations = worker.call(
                    WorkerSession.advance, min(_ITERATIONS, result.iterations), _SECONDS
                )
                _run_ops(worker)
                # Read while the worker lives, so that nothing is released by its exit.
                with path.open("rb") as stream:
                    (journal,) = LogReader(stream, started).journals()
        except (WorkerFailed, MemwatchError) as error:
            return replace(result, notes=[*result.notes, f"no tensor log was captured: {error}"])
    logged = conclude(journal, Options())
    note = (
        f"the tensor log of {iterations:,} more calls reads as {logged.verdict}: {logged.summary}"
    )
    return replace(result, log=logged.log, notes=[*result.notes, note])


def _run_ops(worker: Worker) -> None:
    """A few ops of our own, whose log lines show which allocation ids have been used."""
    for _ in range(2):
        worker.call(WorkerSession.warm_up_frameworks)
