"""What a worker holds: one scenario, set up and ready to be measured or explained."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Callable

from memwatch.agent import loading
from memwatch.agent.environment import describe_environment
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.agent.steps.runner import StepRunner
from memwatch.explain import paths
from memwatch.explain.allocations import Advance
from memwatch.explain.evidence import Evidence
from memwatch.explain.remedies import REMEDIES
from memwatch.frameworks import registry
from memwatch.frameworks.protocol import Model, Placement
from memwatch.model import Cap, Diagnosis, Environment, Instrument, Result, Sample
from memwatch.model.events import Event, Explained
from memwatch.model.targets import Listing, ModelFile, Target, Workload

STEP_LOOP = 1
"""The number of a step's only loop."""
_MANY_MODULES = 200


class WorkerSession:
    """The parent calls these methods by name. Their arguments and results travel as JSON."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        self._send = send
        self._cleanup = contextlib.ExitStack()
        atexit.register(self._cleanup.close)  # for a step that raises
        self._settings_at_start = registry.import_time_settings()
        self._frozen_modules, self._frozen_count = registry.active_modules(), len(sys.modules)
        self.model: Model | None = None
        self._evidence: Evidence | None = None
        self.place(Workload())

    def set_search_path(self, folders: list[str]) -> None:
        sys.path[:] = folders

    def list_file(self, source: str) -> list[Listing]:
        return [entry.listing for entry in loading.scenarios_in(source)]

    def redirect_errors(self, path: str) -> None:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), 2)

    def place(self, workload: Workload) -> None:
        if workload.cluster:
            os.environ["TF_CONFIG"] = workload.cluster
        placements = (framework.placement(workload) for framework in registry.SUPPORTED)
        self._workload = workload
        self.placement = next(filter(None, placements), None) or Placement(workload)

    def load(self, target: Target) -> Listing:
        self._target = target
        self._modules = [loading.import_source(source)[0] for source in self._workload.imports]
        if isinstance(target, ModelFile):
            return Listing(target.name)
        self._scenario = loading.load(target)
        return self._scenario.listing

    def prepare(self) -> None:
        """Runs the set-up, which gives either a model or a step."""
        target, workload = self._target, self._workload
        with self.placement.scope():
            if isinstance(target, ModelFile):
                models = (
                    f.load_model(target.path, workload, self._modules) for f in registry.SUPPORTED
                )
                self.model = next(filter(None, models))
                return
            prepared = self._cleanup.enter_context(self._scenario.prepared())
            models = (framework.as_model(prepared, workload) for framework in registry.active())
            self.model = next(filter(None, models), None)
            if self.model is None:
                self._step = loading.check_step(prepared, self._scenario.listing.name)

    def set_up(self) -> None:
        self.prepare()
        if self.model:
            self._step = self.placement.step_of(self.model)

    def changed_import_settings(self) -> bool:
        """Whether the user's code set a variable that a framework reads only on import."""
        return registry.import_time_settings() != self._settings_at_start

    def warm_up_frameworks(self) -> None:
        for framework in registry.active():
            framework.warm_up()

    def start(self, clear_session: bool) -> Instrument:
        # This follows the set-up, which can configure threads or devices only before the first op.
        self.warm_up_frameworks()
        self._freeze_new_frameworks()
        self.runner = StepRunner(self._step, registry.clear_session if clear_session else None)
        self._cleanup.callback(self.runner.call.close)
        return self.runner.instrument

    def describe(self) -> tuple[Environment, list[str]]:
        """The versions, and the modules of frameworks that the code has imported so far."""
        return describe_environment(self.runner.instrument), registry.active_modules()

    def advance(self, iterations: int, seconds: float) -> int:
        return self.runner.advance(iterations, seconds)

    def sample(self) -> Sample:
        self._freeze_new_frameworks()
        return self.runner.sample()

    def weigh_caps(self, rate: float) -> list[Cap]:
        return self.runner.find_caps(rate, may_empty=True)

    def grown_containers(self) -> list[Cap]:
        return self.runner.grown_containers()

    def explain(self, leak: Result) -> None:
        self.explain_with(leak, None)

    def explain_with(self, leak: Result, advance: Advance | None) -> None:
        def report(diagnosis: Diagnosis, final: bool) -> None:
            self._send(Explained(STEP_LOOP, diagnosis, final))

        self._evidence = self.runner.explain(leak, report, advance)

    def evidence(self) -> Evidence | None:
        """Of the last explanation, for the trials that follow it in other workers."""
        return self._evidence

    def show_keys(self, is_allowed: bool) -> None:
        paths.show_keys(is_allowed)

    def trace_peak(self, is_on: bool) -> None:
        if is_on:
            peak_tracer.start(self._send)
        else:
            peak_tracer.stop()

    def find_limits(self, growing: list[Cap], most_bytes: float) -> list[Cap]:
        return self.runner.find_limits(growing, most_bytes)

    def apply_remedy(self, name: str, holders: list[str]) -> None:
        self.runner.between_epochs = REMEDIES[name].between_epochs
        if holders:
            self.runner.empty_between_epochs(holders)

    def tear_down(self) -> None:
        self._cleanup.close()

    def _freeze_new_frameworks(self) -> None:
        """A framework's objects would make the collection before each sample take 250 ms.

        PyTorch imports most of itself only when the first optimizer is made.
        """
        has_grown = len(sys.modules) > self._frozen_count + _MANY_MODULES
        if has_grown or registry.active_modules() != self._frozen_modules:
            self._frozen_modules, self._frozen_count = registry.active_modules(), len(sys.modules)
            gc.collect()
            gc.freeze()
