"""Sorting the traced growth into causes.

There are three kinds of evidence, and each outranks the one before it: where memory was
allocated, how much a holder keeps alive, and what happened when that holder was emptied.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from memwatch.explain.allocations import Allocation
from memwatch.explain.catalogue import frames_of
from memwatch.explain.evidence import Evidence, HolderEvidence, HolderTrial
from memwatch.explain.known_holders import FIGURE_FILES
from memwatch.explain.user_code import Line
from memwatch.frameworks.pipelines import Stage
from memwatch.frameworks.protocol import CatalogueEntry

LEAST_SHARE = 0.05
"""A cause with a smaller share of the measured growth may be noise."""
_SIZE_MISFIT = 5
"""Stated sizes leave native memory out, so they can be this many times too small."""
_LEAST_TESTED_SHARE = 0.4
"""Emptying a holder of less than this can look like no help, even though it is a cause."""
_SPOILED = 1.5
_LEAST_STAGE_SHARE = 0.001
"""A stage's own frames are only on the little that it allocates to keep each element."""


@dataclass(eq=False)
class Cause:
    """The allocations that are reported as one leak."""

    allocations: list[Allocation] = field(default_factory=list)
    held: HolderEvidence | None = None
    entry: CatalogueEntry | None = None
    stage: Stage | None = None
    parts: "list[Cause]" = field(default_factory=list)
    """The causes that it was joined from."""

    @property
    def rate(self) -> float:
        return sum(allocation.bytes_per_iteration for allocation in self.allocations)

    @property
    def lines(self) -> Counter[Line]:
        rates: dict[Line, float] = defaultdict(float)
        for allocation in self.allocations:
            if allocation.line:
                rates[allocation.line] += allocation.bytes_per_iteration
        return Counter(rates)

    @property
    def lacks_holder(self) -> bool:
        """A search sees small Python objects, so a holder that weighs far less is not theirs."""
        small = sum(a.bytes_per_iteration for a in self.allocations if a.small_object)
        return not self.held or _SIZE_MISFIT * self.held.weight < small

    @property
    def outweighs_its_holder(self) -> bool:
        """Whether far more grows on a holder's lines than its objects could take."""
        return bool(self.held and not self.entry and self.rate > 3 * self.held.weight + 2048)

    def is_native(self, evidence: Evidence) -> bool:
        """Whether tracemalloc saw almost none of it, so that it is not made of Python objects."""
        lines = {allocation.line for allocation in self.allocations}
        python = (a for a in evidence.python_allocations if a.line in lines)
        return sum(allocation.bytes_per_iteration for allocation in python) < self.rate / 50

    def share_with(self, pattern: str) -> float:
        """The share of its growth whose stacks match a pattern."""
        matching = (a for a in self.allocations if re.search(pattern, frames_of(a)))
        return sum(a.bytes_per_iteration for a in matching) / (self.rate or 1)


def sort_into_causes(evidence: Evidence) -> list[Cause]:
    """Largest first. Every traced allocation is in exactly one of them."""
    refuted = refuted_holders(evidence)
    holders = [h for h in evidence.holders if h.lasts and h.holder.expression not in refuted]
    causes = _by_origin(_allocations(evidence, holders), holders, evidence)
    for held in holders:
        causes = _by_weight(causes, held, evidence)
    causes = _by_trial(_with_names(causes, evidence), evidence)
    return sorted(causes, key=lambda cause: -cause.rate)


def refuted_holders(evidence: Evidence) -> list[str]:
    """Emptying them did not help, alone or together with another holder of the same objects."""
    helped, useless = set[str](), list[str]()
    for trial in evidence.trials:
        if trial.outcome in ("stopped", "reduced"):
            helped.update(trial.expressions)
        # With more growth than before, the trial was spoiled by something else, such as a cache.
        elif trial.outcome == "no effect" and trial.left < _SPOILED * evidence.leak_rate:
            useless += trial.expressions if trial.share >= _LEAST_TESTED_SHARE else ()
    return [name for name in dict.fromkeys(useless) if name not in helped]


def stopping_trial(evidence: Evidence) -> HolderTrial | None:
    return next((trial for trial in evidence.trials if trial.outcome == "stopped"), None)


def _allocations(evidence: Evidence, holders: list[HolderEvidence]) -> list[Allocation]:
    """Those of every tracer, with no byte counted twice."""
    native, rest_line = evidence.native_allocations, evidence.rest_line
    # Python's larger blocks come from malloc, so memray has counted them too.
    found = [a for a in evidence.python_allocations if a.small_object or not native] + native
    if not native or evidence.signal == "device":  # memray does not look into a device's pool
        found += [Allocation.at(*pair) for held in holders for pair in held.tensor_lines]
    found = [a if a.line or not rest_line else replace(a, line=rest_line) for a in found]
    return [*found, Allocation.at(rest_line, evidence.rest_bytes)] if evidence.rest_bytes else found


def _by_origin(
    allocations: list[Allocation], holders: list[HolderEvidence], evidence: Evidence
) -> list[Cause]:
    """An allocation belongs to the known leak of its stack, its line's holder, or its line."""
    causes: dict[object, Cause] = defaultdict(Cause)
    holder_of = {line: h for h in reversed(holders) if not h.made_by for line in h.lines}
    for allocation in allocations:
        if entry := evidence.entry(allocation.known):
            key: object = entry.name
            held = next((h for h in holders if h.holder.kind == entry.holder), None)
        elif allocation.line and (held := holder_of.get(allocation.line)):
            # Many holders can share one known leak, as all the parameters of a model do.
            entry = evidence.entry(held.known)
            key = entry.name if entry else id(held)
            held = next(h for h in holders if h is held or (entry and h.known == entry.name))
        else:
            key, held = allocation.line, None
        causes[key].allocations.append(allocation)
        causes[key].held, causes[key].entry = causes[key].held or held, entry
    # The catalogue matches most stacks of a known leak, and the others lie on the same line.
    known = sorted((c for c in causes.values() if c.entry), key=lambda cause: -cause.rate)
    for line, cause in list(causes.items()):
        for owner in known if isinstance(line, tuple) else ():
            if line in owner.lines:
                _move_its_part(cause, owner)
    return [cause for cause in causes.values() if cause.allocations]


def _move_its_part(cause: Cause, known: Cause) -> None:
    assert known.entry
    # A graph keeps the Python values that it was traced with, and a compiled call fills caches.
    is_pitfall = known.entry.fault == "usage" and cause.rate < LEAST_SHARE * known.rate
    takes_all = known.entry.holder or is_pitfall
    part = Cause([a for a in cause.allocations if takes_all or a.in_framework])
    if part.rate < known.rate:
        known.allocations += part.allocations
        cause.allocations = [a for a in cause.allocations if not (takes_all or a.in_framework)]


def _by_weight(causes: list[Cause], held: HolderEvidence, evidence: Evidence) -> list[Cause]:
    """A holder takes the growth of other lines, as far as what it keeps alive accounts for it."""
    entry = evidence.entry(held.known)
    own = [c for c in causes if c.held is held or (entry and c.entry is entry)]
    if held.made_by or any(cause.held and cause.held is not held for cause in own):
        return causes
    others = sorted((c for c in causes if c not in own and _may_be_inside(c)), key=_larger_first)
    taken = [
        cause
        for cause in others
        if (entry and entry.spans_lines and cause.lacks_holder and not cause.entry)
        or (held.contents == "open figures" and cause.share_with(FIGURE_FILES) > 0.5)
    ]
    if not (own or taken or held.lines):  # its objects said nothing of where they were made
        misfit = {c: abs(math.log(c.rate / held.weight)) for c in others if c.lacks_holder}
        nearest = sorted(misfit, key=misfit.__getitem__)[:1]
        taken = [cause for cause in nearest if misfit[cause] < math.log(_SIZE_MISFIT)]
    room = held.weight - sum(cause.rate for cause in own + taken)
    for cause in others if held.is_container else ():
        if cause not in taken and room >= cause.rate / 2:
            taken.append(cause)
            room -= cause.rate
    joined = _joined(own + taken, held, entry) if taken or not own else own[0]
    # Its objects can state sizes that no tracer saw, such as those of a graph or a pooled tensor.
    unseen = min(room, evidence.heap_rate - sum(cause.rate for cause in causes))
    is_sure = joined.lines and (taken or held.kept_alive) and held.is_container
    if unseen > joined.rate and (is_sure or (entry and entry.spans_lines)):
        # A line that made the holder's items comes before one that only grows beside them.
        line = max(joined.lines, key=lambda at: (at in held.lines, joined.lines[at]), default=None)
        joined.allocations.append(Allocation.at(line, unseen))
    return _replacing(causes, own + taken, joined)


def _may_be_inside(cause: Cause) -> bool:
    """A framework's own leak is no part of a container, and neither is another container."""
    is_container = cause.held and cause.held.is_container and not cause.lacks_holder
    return cause.rate > 0 and not (is_container or (cause.entry and not cause.entry.holder))


def _with_names(causes: list[Cause], evidence: Evidence) -> list[Cause]:
    """What only a whole cause can show: some known leaks, and the stage of a pipeline."""
    largest = max((c for c in causes if c.lines), key=lambda cause: cause.rate, default=None)
    # A part of a leak may have been allocated on a thread that runs no Python.
    lineless = [c for c in causes if not (c.lines or c.held or c.entry)]
    if largest and lineless and largest.rate > lineless[0].rate:
        whole = replace(largest, allocations=largest.allocations + lineless[0].allocations)
        causes, lineless = _replacing(causes, [largest, *lineless], whole), []
    for entry in evidence.catalogue:
        if not entry.share or (entry.in_loop and entry.name not in evidence.seen_in_loop):
            continue
        unknown = [c for c in causes if not (c.held or c.entry)]
        groups = [[c] for c in unknown] + [[c, *lineless] for c in unknown if c.lines and lineless]
        if entry.replaces:
            groups = [[c for c in causes if not c.held and _name(c) in entry.replaces]]
        for group in groups:
            whole = _joined(group, None, entry)
            if group and all(part in causes for part in group) and _matches(entry, whole):
                causes = _replacing(causes, group, whole)
    foreign = [
        cause
        for cause in causes
        if not cause.held and cause.entry and cause.entry.unless
        if cause.share_with(cause.entry.unless) > 0.5
    ]
    causes = _replacing(causes, foreign, _joined(foreign, None, None))
    if evidence.garbage:  # one cycle keeps objects from many lines
        in_cycles = [c for c in causes if not (c.held or c.entry or c.is_native(evidence))]
        causes = _replacing(causes, in_cycles, _joined(in_cycles, None, None))
    for held, stage in evidence.stages:
        unknown = [cause for cause in causes if not (cause.held or cause.entry)]
        kept = [cause for cause in unknown if cause.share_with(stage.frame) >= _LEAST_STAGE_SHARE]
        causes = _replacing(causes, kept, replace(_joined(kept, held, None), stage=stage))
    return causes


def _matches(entry: CatalogueEntry, cause: Cause) -> bool:
    least = entry.share or 0
    return any(all(cause.share_with(p) >= least for p in option) for option in entry.fingerprint)


def _by_trial(causes: list[Cause], evidence: Evidence) -> list[Cause]:
    """Where emptying a holder stops the growth, that holder is the one cause."""
    trial = stopping_trial(evidence)
    # In a noisy step, a trial is said to have stopped the growth if too little is left to detect.
    if not trial or (left := trial.left) > 2 * LEAST_SHARE * evidence.leak_rate:
        return causes
    held = next(h for h in evidence.holders if h.holder.expression == trial.expressions[0])

    def was_stopped(cause: Cause) -> bool:
        if cause.held and cause.held.holder.expression in trial.expressions:
            return True
        # The trial cannot tell whether a container that is this small has stopped as well.
        is_container = cause.held and cause.held.is_container and not cause.held.holder.library
        is_small = cause.rate < LEAST_SHARE * evidence.heap_rate
        return not (is_small and (is_container or cause.rate / 2 < left < 2 * cause.rate))

    stopped = list(filter(was_stopped, causes))
    whole = _joined(stopped, held, evidence.entry(held.known))
    unseen = evidence.leak_rate - left - whole.rate
    if unseen > 0:
        whole.allocations.append(Allocation.at(None, unseen))
    return _replacing(causes, stopped, whole)


def _joined(parts: list[Cause], held: HolderEvidence | None, entry: CatalogueEntry | None) -> Cause:
    return Cause([a for part in parts for a in part.allocations], held, entry, parts=parts)


def _replacing(causes: list[Cause], parts: list[Cause], whole: Cause) -> list[Cause]:
    rest = [cause for cause in causes if cause not in parts]
    return [*rest, whole] if whole.allocations else rest


def _name(cause: Cause) -> str | None:
    return cause.entry.name if cause.entry else None


def _larger_first(cause: Cause) -> float:
    return -cause.rate
