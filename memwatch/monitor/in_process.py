"""Measuring a step in the calling process."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from memwatch.adapter import runtime
from memwatch.model import Diagnosis, Result
from memwatch.monitor import acceptance
from memwatch.monitor.inspection import Inspection
from memwatch.monitor.loop import Loop
from memwatch.monitor.settings import Settings
from memwatch.monitor.stopping import StoppingRule
from memwatch.monitor.subject import LocalSubject, frozen_heap
from memwatch.probes.limits import available_memory
from memwatch.probes.process import read_process
from memwatch.targets.loading import check_step
from memwatch.targets.scenario import Step


def measure_here(
    step: Step, settings: Settings, before_each: Callable[[], None] | None = None
) -> Result:
    """Whatever the step raises while it is measured reaches the caller."""
    name = str(getattr(step, "__qualname__", type(step).__name__))
    check_step(step, name)
    started = time.monotonic()
    memory_cap = settings.max_memory or read_process().rss + available_memory()
    with frozen_heap():
        subject = LocalSubject(
            step, runtime.clear_session if settings.clear_session else None, before_each
        )
        inspection = Inspection(step, subject)
        rule = StoppingRule(settings.seconds, settings.tolerance, memory_cap)
        loop = Loop(subject, rule, settings.epochs, settings.iterations)
        loop.run()
        result = loop.judged(name)
        if result.verdict == "leak":
            result = loop.judged(name, inspection.caps(destructive=False))
        result = replace(result, seconds=time.monotonic() - started)
        if result.verdict == "leak" and (settings.explain or settings.allow_known):
            result = replace(result, diagnosis=_explained(inspection, result))
    return acceptance.with_rss_limit(acceptance.with_catalogue(result, settings), settings)


def _explained(inspection: Inspection, result: Result) -> Diagnosis:
    diagnosis = Diagnosis()
    try:
        explainer = inspection.explainer(result)
        diagnosis = explainer.look_at_python()
        diagnosis = explainer.look_at_native()
        missing = "no remedy was tried: that takes a fresh worker, as `memwatch run` has"
    except Exception as error:
        missing = f"the explanation did not finish: {type(error).__name__}: {error}"
    return replace(diagnosis, missing=[*diagnosis.missing, missing])
