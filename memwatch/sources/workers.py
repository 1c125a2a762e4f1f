"""Fresh workers for one target, each with its step set up."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.frameworks import registry
from memwatch.model import Cap, Environment, Sample
from memwatch.model.targets import Listing, Target, Workload
from memwatch.processes.launcher import Launcher, Launchers
from memwatch.processes.worker import Limits, Worker


@dataclass(frozen=True)
class WorkerFactory:
    launchers: Launchers
    limits: Limits
    imports: set[str] = field(default_factory=set)
    """The packages that the target is known to import. Workers add what they see it import."""
    spawn: bool = False
    on_output: Callable[[str], None] | None = None
    workload: Workload = field(default_factory=Workload)

    @property
    def launcher(self) -> Launcher:
        """Reading this starts the import of the target's framework."""
        modules = registry.modules_to_preload(self.imports)
        # Keras may have another back end than its default one, which is then not installed.
        can_preload = not self.spawn and all(map(self.launchers.interpreter.has, modules))
        return self.launchers.get(modules if can_preload else ())

    @contextlib.contextmanager
    def worker(self, variables: dict[str, str] | None = None) -> Iterator[Worker]:
        """With `variables`, it is a new interpreter, because they may be read only at start-up."""
        spawn_with = {} if variables is None and self.spawn else variables
        launcher = self.launcher if spawn_with is None else self.launchers.get(())
        with Worker(
            launcher, self.limits, spawn_with=spawn_with, on_output=self.on_output
        ) as worker:
            # The current folder comes first, as under `python -m`, unless it could then hide a
            # framework that the worker has yet to import.
            here, path = os.getcwd(), self.launchers.interpreter.worker_path()
            is_preloaded = worker.forked and launcher.preload
            is_safe = is_preloaded or not registry.modules_to_preload(self.imports)
            worker.call(WorkerSession.set_search_path, [here, *path] if is_safe else [*path, here])
            yield worker

    @contextlib.contextmanager
    def step(
        self, target: Target, *, clear_session: bool, variables: dict[str, str] | None = None
    ) -> Iterator["RemoteStep"]:
        for attempt in (variables, variables or {}):
            with self.worker(attempt) as worker:
                worker.call(WorkerSession.place, self.workload)
                listing = worker.call(WorkerSession.load, target)
                worker.call(WorkerSession.set_up)
                # The variables that the set-up sets come too late for a framework that was
                # imported before the fork. The second attempt uses a new interpreter.
                is_preloaded = worker.forked and self.launcher.preload
                if not (is_preloaded and worker.call(WorkerSession.changed_import_settings)):
                    yield RemoteStep(worker, listing, clear_session, self.imports)
                    worker.call(WorkerSession.tear_down)
                    return


class RemoteStep:
    """A step in a worker, with the same methods as a `StepRunner` in this process."""

    def __init__(
        self, worker: Worker, listing: Listing, clear_session: bool, imports: set[str]
    ) -> None:
        self.worker, self.listing, self._imports = worker, listing, imports
        self.instrument = worker.call(WorkerSession.start, clear_session)

    def advance(self, iterations: int, seconds: float) -> int:
        return self.worker.call(WorkerSession.advance, iterations, seconds)

    def sample(self) -> Sample:
        return self.worker.call(WorkerSession.sample)

    def not_counted(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def find_caps(self, rate: float) -> list[Cap]:
        return self.worker.call(WorkerSession.weigh_caps, rate)

    def environment(self) -> Environment:
        environment, modules = self.worker.call(WorkerSession.describe)
        self._imports.update(modules)
        return environment
