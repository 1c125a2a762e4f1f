"""Running the stages of an explanation. Every source of events explains its leaks through this."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from memwatch.explain.allocations import ExplanationAbandoned, RoundsEnded, TracerUnavailable
from memwatch.explain.explainer import Counters, Explainer, explains_most
from memwatch.explain.loop import ExplainedLoop
from memwatch.model import Diagnosis, Result

Report = Callable[[Diagnosis, bool], None]
"""Takes the diagnosis so far, and whether it is the final one."""


def explain(loop: ExplainedLoop, leak: Result, counters: Counters, report: Report) -> None:
    """Reports after each stage, so that a crash in a later stage loses nothing."""
    explainer, started = Explainer(loop, leak, counters), time.monotonic()

    def report_with(diagnosis: Diagnosis, *missing: str, final: bool = True) -> None:
        seconds = time.monotonic() - started
        report(replace(diagnosis, missing=[*diagnosis.missing, *missing], seconds=seconds), final)

    try:
        diagnosis = explainer.look_at_python()
        if loop.host.is_job and _has_line_and_holder(diagnosis):
            is_partial = not explains_most(diagnosis)
            report_with(diagnosis, *["native allocations were not traced"] * is_partial)
            return
        report_with(diagnosis, final=False)
        diagnosis = explainer.look_at_native()
        if explainer.needs_python:
            report_with(diagnosis, final=False)
            diagnosis = explainer.look_at_python_last()
        report_with(diagnosis)
    except ExplanationAbandoned:
        pass
    except (RoundsEnded, TracerUnavailable) as reason:
        report_with(explainer.so_far(), str(reason))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        report_with(explainer.so_far(), f"the explanation did not finish: {cause}")


def _has_line_and_holder(diagnosis: Diagnosis) -> bool:
    """Native tracing would then only refine the share, which is not worth a job's time."""
    first = diagnosis.leaks[0] if diagnosis.leaks else None
    if not (first and first.sites and first.holder):
        return False
    return bool(first.known) or explains_most(diagnosis)
