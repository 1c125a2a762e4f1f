"""`memwatch.MemoryMonitor`."""

import importlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from memwatch.frameworks.registry import BY_MODULE
from memwatch.gate.baselines import load_baseline
from memwatch.gate.comparison import Gate
from memwatch.model import Result, Run
from memwatch.model.options import Options, Preset
from memwatch.session.in_process import measure_here
from memwatch.session.runner import Runner
from memwatch.units import parse_size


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
        self._options = Options().updated(
            budget=budget,
            tolerance=parse_size(tolerance),
            clear_session=clear_session,
            explain=explain,
            allow_known=allow_known,
            max_rss_growth=max_rss_growth,
        )

    def warm_up(self) -> None:
        """Import TensorFlow and start its runtime in this process, ahead of `execute`."""
        for module in BY_MODULE["tensorflow"].preload("tensorflow"):
            importlib.import_module(module)
        BY_MODULE["tensorflow"].warm_up()

    def execute(
        self, epochs: int | None, iterations: int | None, step: Callable[[], object]
    ) -> Result:
        """Measure `step` in this process, and let whatever it raises through.

        With both counts, it is called exactly `epochs * iterations` times, unless the monitor
        was asked to explain. With neither, the run ends when the verdict is clear.
        """
        return measure_here(step, self._options.updated(epochs=epochs, iterations=iterations))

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
        options = self._options.updated(
            epochs=epochs,
            iterations=iterations,
            preset=preset,
            strict=strict,
            fingerprints=baseline is not None,
            explain_expected=baseline is None,
            timeout=timeout,
            max_memory=max_memory,
        )
        gate = None if baseline is None else Gate(load_baseline(Path(baseline)))
        with Runner(jobs=jobs, spawn=spawn) as runner:
            typed = [targets] if isinstance(targets, str) else targets
            run = runner.run([(t, options) for t in runner.resolve(typed, options.timeout)], gate)
        return gate.summarise(run) if gate else run
