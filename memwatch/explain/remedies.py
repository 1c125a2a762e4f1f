"""The remedies that can be tried, and the evidence that each one needs."""

import gc

from memwatch.explain.attribution import attribute
from memwatch.explain.causes import refuted_holders, stopping_trial
from memwatch.explain.evidence import Evidence, HolderTrial
from memwatch.frameworks import registry
from memwatch.frameworks.protocol import RemedyTrial
from memwatch.model import SIGNALS, Diagnosis, Leak, Result
from memwatch.probes.allocators import return_freed_memory

EMPTY_HOLDER = "empty_holder"

_MOST_HOLDERS = 2


def _may_be_garbage(result: Result) -> bool:
    leaks = result.diagnosis.leaks if result.diagnosis else []
    python_grows = any(growth.signal == "python_heap" for growth in result.growth)
    return python_grows and any(leak.unheld and not leak.known for leak in leaks)


def worth_trying(result: Result) -> list[str]:
    """The remedies that the result has evidence for, less those that are known not to help."""
    known = [_remedies_of(leak) for leak in (result.diagnosis or Diagnosis()).leaks]
    listed = {name for names in known for name in names or ()}
    return [
        name
        for name, trial in REMEDIES.items()
        if trial.fits(result) and (None in known or name in listed)
    ]


def next_holder_trial(evidence: Evidence) -> HolderTrial | None:
    """The container to empty next. Those that did not help alone are then emptied together."""
    # A trial is judged by memory, so it says nothing of descriptors or threads.
    if stopping_trial(evidence) or not SIGNALS[evidence.signal].is_memory:
        return None
    tried = [trial.expressions for trial in evidence.trials]
    leaks = [leak for leak in attribute(evidence).leaks if leak.holder]
    emptiable = {held.holder.expression for held in evidence.holders if held.can_empty}
    for leak in leaks if len(tried) < _MOST_HOLDERS else ():
        if leak.holder and (name := leak.holder.expression) in emptiable and (name,) not in tried:
            return HolderTrial((name,), leak.share)
    refuted = tuple(refuted_holders(evidence))
    return HolderTrial(refuted, 1.0) if refuted[1:] and refuted not in tried else None


def _remedies_of(leak: Leak) -> tuple[str, ...] | None:
    entries = (entry for framework in registry.SUPPORTED for entry in framework.catalogue())
    return next((e.remedies for e in entries if leak.known and e.name == leak.known.name), None)


def _never(result: Result) -> bool:
    return False


ALLOCATOR_REMEDIES = {
    "malloc_trim": RemedyTrial("malloc_trim(0) each epoch", _never, return_freed_memory),
    "mmap_threshold": RemedyTrial.of_variable("MALLOC_MMAP_THRESHOLD_", "131072", _never),
    "arena_max": RemedyTrial.of_variable("MALLOC_ARENA_MAX", "2", _never),
}
"""These are for freed memory that stays in RSS. The judge says when there is enough of it."""

REMEDIES = {
    EMPTY_HOLDER: RemedyTrial("emptying {holder} each epoch", _never),
    **{name: trial for f in registry.SUPPORTED for name, trial in f.remedies().items()},
    "collect": RemedyTrial("gc.collect() each epoch", _may_be_garbage, gc.collect),
    **ALLOCATOR_REMEDIES,
}
