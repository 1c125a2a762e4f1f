"""The public face of the monitor."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from memwatch.adapter import runtime
from memwatch.gate.baselines import load_baseline
from memwatch.gate.comparison import Gate
from memwatch.model import Result, Run
from memwatch.monitor.runner import Runner
from memwatch.monitor.settings import Preset, Settings
from memwatch.units import parse_seconds, parse_size


class MemoryMonitor:
    """Runs a step many times and says whether it leaks.

    The arguments are those of `memwatch run`. Sizes are bytes or text such as "1KiB", and
    times are seconds or text such as "2m".
    """

    def __init__(
        self,
        *,
        budget: float | str | None = None,
        tolerance: float | str = 0,
        clear_session: bool = False,
        explain: bool | None = None,
        allow_known: bool = False,
        max_rss_growth: float | str | None = None,
    ) -> None:
        self._settings = Settings(
            budget=_optional(parse_seconds, budget),
            tolerance=parse_size(tolerance),
            clear_session=clear_session,
            explain=explain,
            allow_known=allow_known,
            max_rss_growth=_optional(parse_size, max_rss_growth),
        )

    def warm_up(self) -> None:
        """Import TensorFlow and start its runtime in this process, ahead of `execute`."""
        runtime.warm_up()

    def execute(
        self, epochs: int | None, iterations: int | None, step: Callable[[], object]
    ) -> Result:
        """Measure `step` in this process, and let whatever it raises through.

        With both counts, it is called exactly `epochs * iterations` times, unless the monitor
        was asked to explain. With neither, the run ends when the verdict is clear.
        """
        from memwatch.monitor.in_process import measure_here  # SciPy takes a second to import

        settings = dataclasses.replace(self._settings, epochs=epochs, iterations=iterations)
        return measure_here(step, settings)

    def run(
        self,
        targets: str | Iterable[str],
        *,
        epochs: int | None = None,
        iterations: int | None = None,
        preset: Preset = "default",
        strict: bool = False,
        jobs: int | None = None,
        timeout: float | str | None = None,
        max_memory: float | str | None = None,
        spawn: bool = False,
        baseline: str | os.PathLike[str] | None = None,
    ) -> Run:
        """Measure each target, written as on the command line, in a worker of its own."""
        settings = dataclasses.replace(
            self._settings,
            epochs=epochs,
            iterations=iterations,
            preset=preset,
            strict=strict,
            fingerprints=baseline is not None,
            explain_expected=baseline is None,
            timeout=_optional(parse_seconds, timeout),
            max_memory=_optional(parse_size, max_memory),
        )
        gate = None if baseline is None else Gate(load_baseline(Path(baseline)))
        with Runner(jobs=jobs, spawn=spawn) as runner:
            typed = [targets] if isinstance(targets, str) else targets
            run = runner.run([(t, settings) for t in runner.resolve(typed, settings.timeout)], gate)
        return gate.summarise(run) if gate else run


def _optional(parse: Callable[[str | float], float], value: str | float | None) -> float | None:
    return None if value is None else parse(value)
