"""The remedies that can be tried, and the evidence that each one needs."""

import gc

from memwatch.frameworks import registry
from memwatch.frameworks.protocol import RemedyTrial
from memwatch.model import Result
from memwatch.probes.allocators import return_freed_memory

EMPTY_HOLDER = "empty_holder"


def _may_be_garbage(result: Result) -> bool:
    leaks = result.diagnosis.leaks if result.diagnosis else []
    python_grows = any(growth.signal == "python_heap" for growth in result.growth)
    return python_grows and any(leak.unheld and not leak.known for leak in leaks)


def _is_fragmented(result: Result) -> bool:
    return result.verdict == "fragmentation"


REMEDIES = {
    EMPTY_HOLDER: RemedyTrial("emptying {holder} each epoch", lambda result: False),
    **{name: trial for f in registry.SUPPORTED for name, trial in f.remedies().items()},
    "collect": RemedyTrial("gc.collect() each epoch", _may_be_garbage, gc.collect),
    "malloc_trim": RemedyTrial("malloc_trim(0) each epoch", _is_fragmented, return_freed_memory),
    "mmap_threshold": RemedyTrial.of_variable("MALLOC_MMAP_THRESHOLD_", "1048576", _is_fragmented),
    "arena_max": RemedyTrial.of_variable("MALLOC_ARENA_MAX", "2", _is_fragmented),
}
