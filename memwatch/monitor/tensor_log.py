"""Capturing TensorFlow's memory log for a target, and diagnosing it."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import Result
from memwatch.monitor.bench import Bench
from memwatch.monitor.remote import Workshop
from memwatch.processes.worker import WorkerFailed
from memwatch.sources.logs.diagnose import LogReader
from memwatch.sources.logs.tensorflow_log import VARIABLES
from memwatch.targets.targets import Target

_ITERATIONS, _SECONDS = 200, 5.0


def with_tensor_log(result: Result, target: Target, workshop: Workshop) -> Result:
    """In a worker of its own, since logging slows the step and changes what it allocates."""
    with tempfile.TemporaryDirectory(dir=workshop.launcher.scratch) as folder:
        path = Path(folder, "tensor.log")
        try:
            with workshop.bench(spawn_with=VARIABLES) as worker:
                worker.call(Bench.redirect_errors, str(path))
                worker.call(Bench.load, target)
                worker.call(Bench.set_up)
                worker.call(Bench.warm_up, False)
                worker.call(Bench.run_ops)
                iterations = worker.call(
                    Bench.advance, min(_ITERATIONS, result.iterations), _SECONDS
                )
                worker.call(Bench.run_ops)
                # Read while the worker lives, so that nothing is released by its exit.
                with path.open("rb") as stream:
                    (logged,) = LogReader(stream, "the tensor log").diagnose()
        except (WorkerFailed, MemwatchError) as error:
            return replace(result, notes=[*result.notes, f"no tensor log could be had: {error}"])
    note = (
        f"the tensor log of {iterations:,} more calls reads as {logged.verdict}: {logged.summary}"
    )
    return replace(result, log=logged.log, notes=[*result.notes, note])
