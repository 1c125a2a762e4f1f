"""What `memwatch run` was asked to do, from its flags and pyproject.toml. Flags win."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from memwatch.agent.builtin import suite_names
from memwatch.errors import MemwatchError
from memwatch.gate.baselines import load_baseline
from memwatch.gate.comparison import Gate
from memwatch.gate.shards import names_in_shard, parse_shard
from memwatch.model import Run
from memwatch.model.options import Options
from memwatch.model.targets import Target
from memwatch.session.runner import Runner
from memwatch.settings import Settings, check_options
from memwatch.targets.resolving import snippet

_LENGTH = {"epochs", "iterations", "preset", "budget"}


class RunRequest:
    """Creating it checks the input, so bad input is refused before any worker starts."""

    def __init__(
        self,
        settings: Settings,
        *,
        saving_baseline: bool,
        targets: tuple[str, ...],
        everything: bool,
        code: str | None,
        setup: tuple[str, ...],
        shard: str | None,
        baseline: Path | None,
        no_baseline: bool,
        margin: float | None,
        **flags: Any,
    ) -> None:
        self._settings, self._everything = settings, everything
        self._flags = {name: value for name, value in flags.items() if value is not None}
        _check_options(settings, self._flags)

        if setup and code is None:
            raise MemwatchError("--setup goes with -c CODE; add the code to measure")
        self._typed: list[str | Target] = [*(suite_names() if everything else ()), *targets]
        if code is not None:
            self._typed.append(snippet(code, "\n".join(setup)))
        if not (self._typed or settings.scenarios):
            raise MemwatchError("nothing to run; give a target such as train.py:step, or --all")

        self._shard = None if shard is None else parse_shard(shard)
        if self._shard and saving_baseline:
            raise MemwatchError(
                "one shard is not a whole baseline; use `memwatch merge --save-baseline`"
            )
        # Saving a baseline accepts today's results, so they are not compared with the old one.
        self.baseline_file = baseline or (
            None if no_baseline or saving_baseline else settings.baseline
        )
        self.gate = None
        if self.baseline_file:
            margin = settings.margin if margin is None else margin
            self.gate = Gate(load_baseline(self.baseline_file), margin)
        # A shard's results may be merged into a baseline.
        self._fingerprints = bool(self.gate or saving_baseline or self._shard)
        self._selected: list[str] = []

    def plan(self, runner: Runner) -> list[tuple[Target, Options]]:
        timeout = (self._settings.values | self._flags).get("timeout")
        if self._typed:
            targets = runner.resolve(self._typed, timeout)
        else:
            try:
                targets = runner.resolve(
                    self._settings.scenarios, timeout, str(self._settings.file.parent)
                )
            except MemwatchError as error:
                raise MemwatchError(f"{self._settings.file}: `scenarios`: {error}") from None
        self._selected = [target.name for target in targets]
        mine = names_in_shard(self._selected, self._shard or (1, 1))
        return [(target, self._options(target.name)) for target in targets if target.name in mine]

    def completed(self, run: Run) -> Run:
        run = replace(run, shard=self._shard)
        return self.gate.summarise(run, self._selected) if self.gate else run

    def _options(self, name: str) -> Options:
        configured = self._settings.values_for(name)
        if self._flags.keys() & {"budget", "preset"}:  # or configured counts would outrank them
            configured = {key: value for key, value in configured.items() if key not in _LENGTH}
        values = configured | self._flags
        routine = self._everything or self._fingerprints
        explain_expected = bool(values.get("explain")) or not routine
        return Options().updated(
            **values, fingerprints=self._fingerprints, explain_expected=explain_expected
        )


def _check_options(settings: Settings, flags: dict[str, Any]) -> None:
    Options().updated(**flags)
    check_options(settings.values, settings.file, "tool.memwatch")
    for pattern, values in settings.overrides.items():
        check_options(values, settings.file, f'tool.memwatch.overrides."{pattern}"')
