"""The remedies that can be tried, and the evidence that each one needs."""

import gc

from msgspec.structs import replace

from memwatch.frameworks import registry
from memwatch.frameworks.protocol import RemedyTrial
from memwatch.model import Diagnosis, Leak, Remedy, Result
from memwatch.probes.allocators import return_freed_memory

EMPTY_HOLDER = "empty_holder"

_NOTABLE = 0.25
"""A remedy that stops a smaller share of the growth may still be reported as no help."""
_NO_WORKAROUND = "its usual remedy did not help here, and no work-around is known for what is left"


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


def without_refuted_advice(leaks: list[Leak], tried: list[Remedy]) -> list[Leak]:
    """What a program leaks in spite of a remedy can have the same stacks as the leak itself."""
    useless = {remedy.name for remedy in tried if remedy.outcome == "no effect"}
    return [
        replace(leak, advice=_NO_WORKAROUND)
        if (names := _remedies_of(leak)) and useless.issuperset(names) and leak.share > _NOTABLE
        else leak
        for leak in leaks
    ]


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
