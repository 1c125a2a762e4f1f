"""What a worker holds: one scenario, set up and ready to be measured or explained."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Callable

from memwatch.adapter import runtime
from memwatch.adapter.model_files import load_model
from memwatch.adapter.models import KerasModel, Model, is_keras_model
from memwatch.adapter.placement import Placement
from memwatch.model import Cap, Diagnosis, Environment, Instrument, Result, Sample
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.inspection import Inspection
from memwatch.monitor.remedies import REMEDIES
from memwatch.monitor.subject import LocalSubject
from memwatch.targets import loading
from memwatch.targets.scenario import Listing
from memwatch.targets.targets import ModelFile, Target
from memwatch.targets.workload import Workload


class Bench:
    def __init__(self, search_path: list[str]) -> None:
        sys.path[:] = search_path
        self._cleanup = contextlib.ExitStack()
        atexit.register(self._cleanup.close)  # for a step that raises
        self._settings_at_start = runtime.import_time_settings()
        self.model: Model | None = None
        self.place(Workload())

    def list_file(self, source: str) -> list[Listing]:
        return [entry.listing for entry in loading.scenarios_in(source)]

    def redirect_errors(self, path: str) -> None:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), 2)

    def run_ops(self) -> None:
        """A few ops of our own, whose log lines show which allocation ids have been used."""
        for _ in range(2):
            runtime.warm_up()

    def place(self, workload: Workload) -> None:
        self._workload, self.placement = workload, Placement(workload)

    def load(self, target: Target) -> Listing:
        self._target = target
        self._modules = [loading.import_source(source)[0] for source in self._workload.imports]
        if isinstance(target, ModelFile):
            return Listing(target.name)
        self._scenario = loading.load(target)
        return self._scenario.listing

    def prepare(self) -> None:
        """Run the set-up, which gives either a model or a step."""
        with self.placement.scope():
            if isinstance(self._target, ModelFile):
                self.model = load_model(self._target.path, self._workload, self._modules)
                return
            prepared = self._cleanup.enter_context(self._scenario.prepared())
            if is_keras_model(prepared):
                self.model = KerasModel(prepared, self._workload.shapes)
            else:
                self.step = loading.check_step(prepared, self._scenario.listing.name)

    def set_up(self) -> None:
        self.prepare()
        if self.model:
            self.step = self.placement.step_of(self.model)

    def changed_import_settings(self) -> bool:
        """Whether the user's code set a variable that TensorFlow reads only as it is imported."""
        return runtime.import_time_settings() != self._settings_at_start

    def warm_up(self, clear_session: bool) -> tuple[Instrument, Environment]:
        # After the set-up, which may configure threads or devices and can only do so first.
        runtime.warm_up()
        if not gc.get_freeze_count():  # a spawned worker; a fork inherits the launcher's freeze
            gc.collect()
            gc.freeze()
        self.subject = LocalSubject(self.step, runtime.clear_session if clear_session else None)
        self.inspection = Inspection(self.step, self.subject)
        return self.subject.instrument, describe_environment(self.subject.instrument)

    def advance(self, iterations: int, seconds: float) -> int:
        return self.subject.advance(iterations, seconds)

    def sample(self) -> Sample:
        return self.subject.sample()

    def weigh_caps(self) -> list[Cap]:
        return self.inspection.caps(destructive=True)

    def look_at_python(self, result: Result) -> Diagnosis:
        self._explainer = self.inspection.explainer(result)
        return self._explainer.look_at_python()

    def look_at_native(self) -> Diagnosis:
        return self._explainer.look_at_native()

    def apply_remedy(self, name: str, holder: str | None) -> None:
        action: Callable[[], object] | None = REMEDIES[name].between_epochs
        if holder:
            action = self.inspection.emptier(holder)
        self.subject.between_epochs = action

    def tear_down(self) -> None:
        self._cleanup.close()
