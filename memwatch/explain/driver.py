"""Running the stages of an explanation. Every source of events explains its leaks through this."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from memwatch.explain.allocations import ExplanationAbandoned, RoundsEnded, TracerUnavailable
from memwatch.explain.attribution import attribute, explains_most
from memwatch.explain.evidence import Evidence
from memwatch.explain.explainer import Counters, Explainer
from memwatch.explain.keeping_lines import with_keeping_line
from memwatch.explain.loop import ExplainedLoop
from memwatch.model import Diagnosis, Result

Report = Callable[[Diagnosis, bool], None]
"""Takes the diagnosis so far, and whether it is the final one."""


def explain(
    loop: ExplainedLoop, leak: Result, counters: Counters, report: Report
) -> Evidence | None:
    """Reports after each stage, so that a crash in a later stage loses nothing."""
    explainer, started = Explainer(loop, leak, counters), time.monotonic()

    def report_with(*missing: str, final: bool = True) -> Evidence:
        evidence = explainer.evidence()
        if call := loop.host.library_line:
            files = (getattr(module, "__file__", None) for module in loop.code.modules().values())
            evidence = with_keeping_line(evidence, call, {call[0], *filter(None, files)})
        evidence = replace(evidence, missing=[*evidence.missing, *missing])
        report(replace(attribute(evidence), seconds=time.monotonic() - started), final)
        return evidence

    try:
        explainer.look_at_python()
        diagnosis = attribute(explainer.evidence())
        if loop.host.is_job and _has_line_and_holder(diagnosis):
            is_partial = not explains_most(diagnosis)
            return report_with(*["native allocations were not traced"] * is_partial)
        report_with(final=False)
        explainer.look_at_native()
        if loop.stride and not loop.host.is_job:
            report_with(final=False)
            explainer.look_at_python_last()
        explainer.look_at_the_rest()
        return report_with()
    except ExplanationAbandoned:
        return None
    except (RoundsEnded, TracerUnavailable) as reason:
        return report_with(str(reason))
    except Exception as error:
        return report_with(f"the explanation did not finish: {type(error).__name__}: {error}")


def _has_line_and_holder(diagnosis: Diagnosis) -> bool:
    """Native tracing would then only refine the share, which is not worth a job's time."""
    first = diagnosis.leaks[0] if diagnosis.leaks else None
    if not (first and first.sites and first.holder):
        return False
    return bool(first.known) or explains_most(diagnosis)
