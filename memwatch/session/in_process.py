"""Measuring a step in the calling process."""

import contextlib
import time
from collections.abc import Callable

from memwatch.agent.loading import check_step
from memwatch.agent.scenario import Step
from memwatch.agent.steps.runner import StepRunner, frozen_heap
from memwatch.agent.steps.worker_session import STEP_LOOP
from memwatch.frameworks import registry
from memwatch.judge.conclusion import conclude
from memwatch.judge.stopping import StoppingRule
from memwatch.model import Result
from memwatch.model.events import Ended, Explained
from memwatch.model.options import Options
from memwatch.probes.limits import available_memory
from memwatch.probes.process import read_process
from memwatch.session.caps import check_for_caps
from memwatch.sources.steps import StepSource, step_journal


def measure_here(
    step: Step, options: Options, before_each: Callable[[], None] | None = None
) -> Result:
    """Whatever the step raises while it is measured reaches the caller."""
    name = str(getattr(step, "__qualname__", type(step).__name__))
    check_step(step, name)
    started, journal = time.monotonic(), step_journal(name, options)
    memory_cap = options.max_memory or read_process().rss + available_memory()
    tolerance = options.tolerance.bytes_per_iteration
    rule = StoppingRule(
        options.budget_seconds, tolerance, memory_cap, longest=options.longest_seconds
    )
    between_epochs = registry.clear_session if options.clear_session else None
    with frozen_heap(), contextlib.ExitStack() as cleanup:
        runner = StepRunner(step, between_epochs, before_each)
        cleanup.callback(runner.call.close)
        StepSource(runner, journal, rule, options).run()
        check_for_caps(runner, journal, options, journal.add)
        journal.add(Ended(time.monotonic() - started))
        result = conclude(journal, options)
        if result.verdict == "leak" and (options.explain or options.allow_known):
            runner.explain(result, lambda found, _: journal.add(Explained(STEP_LOOP, found)))
            result = conclude(journal, options)
    return result
