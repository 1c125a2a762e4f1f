"""Sorting traced growth into separate leaks, each with its lines, holder and fingerprint."""

import hashlib
import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from memwatch.explain import advice
from memwatch.explain.allocations import Allocation
from memwatch.explain.catalogue import Catalogue
from memwatch.explain.holders import Growing
from memwatch.explain.user_code import Line, UserCode, site_at
from memwatch.frameworks import registry
from memwatch.frameworks.protocol import CatalogueEntry
from memwatch.model import Grower, Holder, Leak, Package, Site

_LEAST_SHARE = 0.05
_LEAST_SITE_SHARE = 0.02
_LARGE_LINE = 0.6
_MOST_FRAMES = 8


@dataclass
class Held:
    """A growing holder, and where the objects that it gained were made."""

    growing: Growing
    lines: set[Line] = field(default_factory=set)
    entry: CatalogueEntry | None = None
    """The known leak that made its objects, if one did."""
    is_own: bool = True
    """Whether it was found among the user's objects, and not in the search of all libraries."""

    @property
    def holder(self) -> Holder:
        return self.growing.holder


@dataclass
class Cause:
    """The allocations that will be reported as one leak."""

    allocations: list[tuple[Line | None, Allocation]] = field(default_factory=list)
    held: Held | None = None
    entry: CatalogueEntry | None = None
    grows: list[Grower] = field(default_factory=list)
    unheld: str = ""
    advice: str = ""
    package: Package | None = None
    former: list[str] = field(default_factory=list)
    """The fingerprints of the causes that this one was made from."""

    @property
    def rate(self) -> float:
        return sum(allocation.bytes_per_iteration for _, allocation in self.allocations)

    @property
    def outweighs_its_holder(self) -> bool:
        """Whether far more grows on a holder's lines than its objects could take."""
        held = self.held
        return bool(
            held and not self.entry and self.rate > 3 * held.growing.bytes_per_iteration + 2048
        )

    @property
    def lines(self) -> Counter[Line]:
        rates: dict[Line, float] = defaultdict(float)
        for line, allocation in self.allocations:
            if line:
                rates[line] += allocation.bytes_per_iteration
        return Counter(rates)


def sort_into_causes(
    allocations: list[Allocation], held: list[Held], code: UserCode, catalogue: Catalogue
) -> list[Cause]:
    """Largest first. Known leaks go together, then what one holder keeps, then each line."""
    causes: dict[object, Cause] = defaultdict(Cause)
    holder_of = {line: entry for entry in reversed(held) if not entry.entry for line in entry.lines}
    # A graph keeps the Python values that it was traced with, whoever made them.
    graph_lines = {
        code.charge(allocation.stack)
        for allocation in allocations
        if (entry := catalogue.match(allocation)) and entry.holder
    }
    in_framework: list[tuple[Line | None, Allocation]] = []
    for allocation in allocations:
        line = code.charge(allocation.stack)
        if entry := catalogue.match(allocation):
            cause = causes[entry.name]
            cause.entry = entry
            cause.held = next((found for found in held if found.holder.kind == entry.holder), None)
        elif line in holder_of:
            cause = causes[id(holder_of[line])]
            cause.held = holder_of[line]
        elif not line or registry.owns_file(allocation.stack[0][0]) or line in graph_lines:
            in_framework.append((line, allocation))
            continue
        else:
            cause = causes[line]
        cause.allocations.append((line, allocation))
    _fold(in_framework, causes)
    _recognise_by_holder(held, causes, catalogue)
    _fold_into_pitfalls(causes)
    return sorted(causes.values(), key=lambda cause: -cause.rate)


def _recognise_by_holder(
    held: list[Held], causes: dict[object, Cause], catalogue: Catalogue
) -> None:
    """Some known leaks have no stack of their own, and show only in what a holder gains."""
    for found in held:
        entry = catalogue.named(found.growing.known_leak)
        if entry is None or entry.name in causes:
            continue
        # Many holders can share one leak, as all parameters of a model do.
        owners = [key for key, cause in causes.items() if _is_part_of(entry, cause)]
        parts = [part for key in owners for part in causes.pop(key).allocations]
        unseen = found.growing.bytes_per_iteration - Cause(parts).rate
        if entry.spans_lines and unseen > Cause(parts).rate:  # until native memory is traced
            parts.append((None, Allocation(unseen, 0, ())))
        if parts:
            causes[entry.name] = Cause(parts, found, entry)


def _is_part_of(entry: CatalogueEntry, cause: Cause) -> bool:
    if cause.entry or cause.held:
        return not cause.entry and bool(cause.held and cause.held.growing.known_leak == entry.name)
    return entry.spans_lines


def _fold_into_pitfalls(causes: dict[object, Cause]) -> None:
    """A compiled call also fills caches in C++, with no frame of the framework on the stack."""
    for pitfall in [c for c in causes.values() if c.entry and c.entry.fault == "usage"]:
        for line in pitfall.lines:
            if line in causes and causes[line].rate < _LEAST_SHARE * pitfall.rate:
                pitfall.allocations += causes.pop(line).allocations


def _fold(rest: list[tuple[Line | None, Allocation]], causes: dict[object, Cause]) -> None:
    """The catalogue matches most stacks of a known leak. The others on its line are added to it.

    Growth with no line at all is added to the largest cause, unless it is larger than that cause.
    """
    by_line: dict[Line | None, Cause] = defaultdict(Cause)
    for line, allocation in rest:
        by_line[line].allocations.append((line, allocation))
    for line in sorted(by_line, key=lambda line: line is None):
        owners = [
            cause
            for cause in causes.values()
            if cause.rate > by_line[line].rate
            and (not line or (cause.entry and line in cause.lines))
        ]
        owner = max(owners, key=lambda cause: cause.rate) if owners else causes[line]
        owner.allocations += by_line[line].allocations


def worth_reporting(cause: Cause, measured: float) -> bool:
    """Small causes are noise, unless they are plainly the user's and come on most calls."""
    if cause.rate >= _LEAST_SHARE * measured:
        return True
    if cause.entry:
        # Python's part of a compiled program is small, and may be all that there was time to trace.
        return "mapped" in cause.entry.signals
    own_blocks = sum(
        allocation.blocks_per_iteration
        for line, allocation in cause.allocations
        if line and (line == allocation.stack[0] or cause.held)
    )
    return own_blocks >= 0.5 or bool(cause.held and cause.held.holder.items_per_iteration)


def link_by_rate(held: Held, causes: list[Cause]) -> Cause | None:
    """For a holder whose objects say nothing of their origin: the unheld cause nearest in size."""

    def misfit(cause: Cause) -> float:
        return abs(math.log(cause.rate / held.growing.bytes_per_iteration))

    free = [cause for cause in causes if not cause.held and cause.rate > 0]
    return min((cause for cause in free if misfit(cause) < math.log(5)), key=misfit, default=None)


def finished(cause: Cause, measured: float, total: float, code: UserCode) -> Leak:
    """`total` is the traced growth. Shares are of that, or of the measured growth if it is more."""
    sites = [
        site_at(line, rate)
        for line, rate in cause.lines.most_common()
        if rate >= _LEAST_SITE_SHARE * cause.rate
    ]
    holder = cause.held.holder if cause.held else None
    grows = (cause.held.growing.grows if cause.held else []) or cause.grows or _blocks(cause)
    fallback = advice.for_holder(cause.held.growing) if cause.held else ""
    return Leak(
        fingerprint=fingerprint(
            cause.entry.name if cause.entry else None, holder, _named_by(cause, code) or sites
        ),
        bytes_per_iteration=cause.rate,
        share=cause.rate / max(measured, total, 1e-9),
        sites=sites,
        grows=grows,
        holder=holder,
        unheld="" if holder else cause.unheld,
        native_frames=[] if holder else _shared_frames(cause),
        former_fingerprints=sorted(set(cause.former)),
        known=cause.entry.known if cause.entry else None,
        package=cause.package,
        advice=cause.entry.workaround if cause.entry else cause.advice or fallback,
    )


def fingerprint(label: str | None, holder: Holder | None, sites: list[Site]) -> str:
    """From names alone, so that it survives moved lines and another checkout path."""
    if holder:
        identity = [re.sub(r"\[[^]]*\d[^]]*\]", "[]", holder.expression)]
    else:
        identity = [
            part for site in sites[:1] for part in (os.path.basename(site.file), site.function)
        ]
        if sites and not label:
            identity.append("".join(sites[0].source.partition("#")[0].split()))
    digest = hashlib.sha256("\n".join(identity).encode(errors="replace")).hexdigest()
    return f"{label or ('held' if holder else 'unheld')}:{digest[:10]}"


def _named_by(cause: Cause, code: UserCode) -> list[Site]:
    """The line in a distribution on PYTHONPATH that baselines know this leak by, if any."""
    rates: dict[Line, float] = defaultdict(float)
    for _, allocation in cause.allocations:
        if line := code.fingerprinted_line(allocation.stack):
            rates[line] += allocation.bytes_per_iteration
    if all(code.owns(file) for file, _ in rates):
        return []
    # The first of the large lines, since which of two equal ones is larger varies by run.
    least = _LARGE_LINE * max(rates.values())
    return [site_at(line, 0) for line in sorted(rates) if rates[line] >= least][:1]


def _blocks(cause: Cause) -> list[Grower]:
    blocks = sum(allocation.blocks_per_iteration for _, allocation in cause.allocations)
    return [Grower("heap blocks", blocks, cause.rate / blocks)] if blocks >= 0.01 else []


def _shared_frames(cause: Cause) -> list[str]:
    """The Python entry point and the C++ frames that much of the growth passes through."""
    weights: Counter[str] = Counter()
    best: dict[tuple[str, ...], float] = defaultdict(float)
    for _, allocation in cause.allocations:
        if allocation.native:
            frames = (*allocation.native, *allocation.functions[:1])
            best[frames] += allocation.bytes_per_iteration
            weights.update(dict.fromkeys(frames, round(allocation.bytes_per_iteration)))
    shared = {frame for frame, weight in weights.items() if weight >= 0.4 * cause.rate}
    heaviest = max(
        best, key=lambda frames: (len(shared.intersection(frames)), best[frames]), default=()
    )
    path = [frame for frame in dict.fromkeys(reversed(heaviest)) if frame in shared]
    return path if len(path) <= _MOST_FRAMES else [*path[:2], "...", *path[3 - _MOST_FRAMES :]]
