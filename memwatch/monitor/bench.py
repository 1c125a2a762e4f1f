"""What a worker holds: one scenario, set up and ready to be measured or explained."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Callable

from memwatch.adapter import runtime
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.inspection import Inspection
from memwatch.monitor.remedies import REMEDIES
from memwatch.monitor.subject import LocalSubject
from memwatch.result import Cap, Diagnosis, Environment, Instrument, Result, Sample
from memwatch.suite import loading
from memwatch.suite.scenario import Listing
from memwatch.suite.targets import Target


class Bench:
    def __init__(self, search_path: list[str]) -> None:
        sys.path[:] = search_path
        self._cleanup = contextlib.ExitStack()
        atexit.register(self._cleanup.close)  # for a step that raises
        self._settings_at_start = runtime.import_time_settings()

    def list_file(self, source: str) -> list[Listing]:
        return [entry.listing for entry in loading.scenarios_in(source)]

    def redirect_errors(self, path: str) -> None:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), 2)

    def run_ops(self) -> None:
        """A few ops of our own, whose log lines show which allocation ids have been used."""
        for _ in range(2):
            runtime.warm_up()

    def load(self, target: Target) -> Listing:
        self._scenario = loading.load(target)
        return self._scenario.listing

    def set_up(self) -> None:
        name = self._scenario.listing.name
        self._step = loading.check_step(
            self._cleanup.enter_context(self._scenario.prepared()), name
        )

    def changed_import_settings(self) -> bool:
        """Whether the user's code set a variable that TensorFlow reads only as it is imported."""
        return runtime.import_time_settings() != self._settings_at_start

    def warm_up(self, clear_session: bool) -> tuple[Instrument, Environment]:
        # After the set-up, which may configure threads or devices and can only do so first.
        runtime.warm_up()
        if not gc.get_freeze_count():  # a spawned worker; a fork inherits the launcher's freeze
            gc.collect()
            gc.freeze()
        self._subject = LocalSubject(self._step, runtime.clear_session if clear_session else None)
        self._inspection = Inspection(self._step, self._subject)
        return self._subject.instrument, describe_environment(self._subject.instrument)

    def advance(self, iterations: int, seconds: float) -> int:
        return self._subject.advance(iterations, seconds)

    def sample(self) -> Sample:
        return self._subject.sample()

    def weigh_caps(self) -> list[Cap]:
        return self._inspection.caps(destructive=True)

    def look_at_python(self, result: Result) -> Diagnosis:
        self._explainer = self._inspection.explainer(result)
        return self._explainer.look_at_python()

    def look_at_native(self) -> Diagnosis:
        return self._explainer.look_at_native()

    def apply_remedy(self, name: str, holder: str | None) -> None:
        action: Callable[[], object] | None = REMEDIES[name].between_epochs
        if holder:
            action = self._inspection.emptier(holder)
        self._subject.between_epochs = action

    def tear_down(self) -> None:
        self._cleanup.close()
