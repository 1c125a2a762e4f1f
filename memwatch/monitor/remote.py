"""A scenario in a worker, seen from the parent."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from memwatch.model import Sample
from memwatch.monitor.bench import Bench
from memwatch.processes.launcher import Launcher
from memwatch.processes.worker import Limits, Worker
from memwatch.targets.scenario import Listing
from memwatch.targets.targets import Target
from memwatch.targets.workload import Workload


@dataclass(frozen=True)
class Workshop:
    """Makes fresh workers."""

    launcher: Launcher
    limits: Limits
    on_output: Callable[[str], None] | None = None
    workload: Workload = field(default_factory=Workload)

    @contextlib.contextmanager
    def bench(self, spawn_with: dict[str, str] | None = None) -> Iterator[Worker[Bench]]:
        with Worker[Bench](
            self.launcher, self.limits, spawn_with=spawn_with, on_output=self.on_output
        ) as worker:
            # The current folder first, as `python -m` has it, now that TensorFlow is safely in.
            worker.build(
                Bench, [os.getcwd(), *sys.path] if worker.forked else [*sys.path, os.getcwd()]
            )
            yield worker

    @contextlib.contextmanager
    def subject(
        self, target: Target, *, clear_session: bool, variables: dict[str, str] | None = None
    ) -> Iterator["RemoteSubject"]:
        for spawn_with in (variables, variables or {}):
            with self.bench(spawn_with) as worker:
                worker.call(Bench.place, self.workload)
                listing = worker.call(Bench.load, target)
                worker.call(Bench.set_up)
                # In a fork, the user's variables came too late; a new interpreter will heed them.
                if not (worker.forked and worker.call(Bench.changed_import_settings)):
                    yield RemoteSubject(worker, listing, clear_session)
                    worker.call(Bench.tear_down)
                    return


class RemoteSubject:
    def __init__(self, worker: Worker[Bench], listing: Listing, clear_session: bool) -> None:
        self.worker, self.listing = worker, listing
        self.instrument, self.environment = worker.call(Bench.warm_up, clear_session)

    def advance(self, iterations: int, seconds: float) -> int:
        return self.worker.call(Bench.advance, iterations, seconds)

    def sample(self) -> Sample:
        return self.worker.call(Bench.sample)

    def aside(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
