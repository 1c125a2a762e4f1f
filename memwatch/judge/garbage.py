"""The verdict on a job's samples when some of their growth is known to be garbage."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.verdict import judge
from memwatch.model import GARBAGE, HEAP_SIGNALS, SIGNALS, Cap, Result, Sample
from memwatch.model.events import LoopStarted
from memwatch.units import format_size


def judge_beside_garbage(
    name: str,
    samples: Sequence[Sample],
    loop: LoopStarted,
    tolerance: float,
    caps: list[Cap],
    *,
    is_share: bool,
) -> Result:
    garbage = next((cap for cap in caps if cap.kind == GARBAGE), None)
    held = garbage.also_holds if garbage else ()
    signals = tuple(signal for signal in loop.instrument.signals if signal not in held)
    instrument = replace(loop.instrument, signals=signals)
    judged = functools.partial(judge, name, samples, instrument, unit=loop.unit, is_share=is_share)
    result = judged(tolerance=tolerance, caps=caps)
    if garbage is None:
        return result
    rate = garbage.bytes_per_iteration
    # After a collection, the garbage that follows it looks like an unsteady rise.
    if result.verdict == "inconclusive" and result.signal in HEAP_SIGNALS:
        allowed = tolerance + (1 + thresholds.ESTIMATED_CAP_SLACK) * rate
        if not judged(tolerance=allowed).exit_code:
            summary = f"{garbage.path} grows by {format_size(rate)} {result.per_unit}"
            size = garbage.limit * garbage.bytes_per_item
            result = replace(
                result,
                verdict="bounded",
                summary=summary,
                bounded_bytes=size,
                caps=[garbage],
                notes=[],
            )
    notes = [f"{SIGNALS[s].label} rose too, but they belong to {garbage.path}" for s in held]
    return replace(result, notes=[*result.notes, *notes])
