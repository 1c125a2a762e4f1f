"""Making one entry of each cause, with only the catalogue entries that apply to this program.

Causes are first sorted by single stacks, and saved baselines know them by the fingerprints that
this gives. So every cause that is changed here keeps the fingerprints of its parts.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from memwatch.explain import leaks
from memwatch.explain.allocations import Allocation
from memwatch.explain.catalogue import Catalogue, frames_of
from memwatch.explain.holders import Growing
from memwatch.explain.known_holders import FIGURE_FILES
from memwatch.explain.leaks import Cause, Held
from memwatch.explain.pipelines import KeepingStage
from memwatch.explain.user_code import site_at
from memwatch.frameworks.protocol import CatalogueEntry
from memwatch.model import Grower

_MOST = 0.5
_ROOM = 0.5
"""A container takes a cause if its objects state this share of it, beyond what it has already."""
_LEAST_STAGE_SHARE = 0.001
_LEAST_PART = 0.1
"""A smaller part does not lend its fingerprint, or a new leak could pass under an old one."""


class Merger:
    def __init__(self, causes: list[Cause], fingerprint_of: Callable[[Cause], str]) -> None:
        self._causes, self._fingerprint_of = list(causes), fingerprint_of

    @property
    def causes(self) -> list[Cause]:
        return sorted(self._causes, key=lambda cause: -cause.rate)

    def drop_false_holders(self) -> None:
        """A library's own names can seem to grow when a walk reaches an object by another path."""
        for cause in self.causes:
            held = cause.held
            is_a_module = held and not held.is_own and len(held.holder.path) == 1
            if held and is_a_module and not held.holder.items_per_iteration:
                self._merge([cause], None, cause.entry)

    def into_containers(self, held: list[Held], untraced: float) -> None:
        """A container of models or figures holds memory from many lines, and many inner holders.

        `untraced` is the measured growth that no tracer saw.
        """
        for found in held:
            growing = found.growing
            if found.entry or not growing.holder.items_per_iteration:
                continue
            parts = [cause for cause in self._causes if cause.held is found]
            others = [c for c in self.causes if c.held is not found and _may_be_inside(c)]
            if growing.contents == "open figures":
                parts += [cause for cause in others if _share(FIGURE_FILES, [cause]) > _MOST]
            room = growing.bytes_per_iteration - sum(part.rate for part in parts)
            for cause in others:
                if room >= _ROOM * cause.rate and not _is_among(cause, parts):
                    parts.append(cause)
                    room -= cause.rate
            if any(part.held is not found for part in parts) or growing.contents == "open figures":
                merged = self._merge(parts, found, None)
                # Its objects state sizes that no tracer saw, such as those of pooled tensors.
                if min(room, untraced) > merged.rate and merged.lines:
                    line = merged.lines.most_common(1)[0][0]
                    merged.allocations.append((line, Allocation(min(room, untraced), 0, (line,))))

    def into_known_leaks(self, catalogue: Catalogue) -> None:
        for entry in catalogue.of_whole_causes:
            unheld = [cause for cause in self._causes if not cause.held]
            replaced = [c for c in unheld if c.entry and c.entry.name in entry.replaces]
            unknown = [[cause] for cause in unheld if not cause.entry]
            # A part of the leak may have been allocated on a thread that runs no Python.
            lineless = [cause for (cause,) in unknown if not cause.lines]
            unknown += [[cause, *lineless] for (cause,) in unknown if cause.lines and lineless]
            for parts in [replaced] if entry.replaces else unknown:
                is_left = all(_is_among(part, self._causes) for part in parts)
                if parts and is_left and _matches(entry, parts):
                    self._merge(parts, None, entry)
        foreign = [
            cause
            for cause in self._causes
            if cause.entry
            and cause.entry.unless
            and not cause.held
            and _share(cause.entry.unless, [cause]) > _MOST
        ]
        if foreign:
            self._merge(foreign, None, None)

    def into_stage(self, stages: list[KeepingStage]) -> None:
        """Elements are made in one stage, on any thread, and kept by a later one."""
        for cause in self.causes:
            if cause.held or cause.entry:
                continue
            # A stage's own frames are on the little that it allocates to keep each element.
            shares = [(_share(found.stage.frame, [cause]), found) for found in stages]
            if named := [found for share, found in shares if share >= _LEAST_STAGE_SHARE]:
                holder, stage = named[0]
                grower = Grower(f"bytes in the {stage.name} stage", cause.rate, None, stage.keeps)
                growing = Growing(holder, cause.rate, [grower], 0, False, None, "other")
                self._merge([cause], Held(growing, set(cause.lines)), None).advice = stage.advice

    def _merge(self, parts: list[Cause], held: Held | None, entry: CatalogueEntry | None) -> Cause:
        least = _LEAST_PART * sum(part.rate for part in parts)
        large = [part for part in parts if part.rate >= least]
        former = [name for part in large for name in part.former or [self._fingerprint_of(part)]]
        merged = replace(
            max(parts, key=lambda part: part.rate, default=Cause()),
            allocations=[allocation for part in parts for allocation in part.allocations],
            held=held,
            entry=entry,
            former=former,
            advice="",
            grows=[],
        )
        if held and held.growing.contents == "open figures":  # its lines once had no holder
            lines = merged.lines.items()
            merged.former += [leaks.fingerprint(None, None, [site_at(*line)]) for line in lines]
        self._causes = [cause for cause in self._causes if not _is_among(cause, parts)]
        if parts:
            self._causes.append(merged)
        return merged


def _may_be_inside(cause: Cause) -> bool:
    """A framework's own leak is no part of a container, and neither is another container."""
    if cause.entry and not cause.entry.holder:
        return False
    return not (cause.held and cause.held.holder.items_per_iteration)


def _is_among(cause: Cause, causes: list[Cause]) -> bool:
    return any(cause is other for other in causes)


def _matches(entry: CatalogueEntry, causes: list[Cause]) -> bool:
    return any(
        all(_share(pattern, causes) >= (entry.share or 0) for pattern in option)
        for option in entry.fingerprint
    )


def _share(pattern: str, causes: list[Cause]) -> float:
    """The share of their growth whose stacks match a pattern."""
    allocations = [allocation for cause in causes for _, allocation in cause.allocations]
    matching = sum(a.bytes_per_iteration for a in allocations if re.search(pattern, frames_of(a)))
    return matching / (sum(a.bytes_per_iteration for a in allocations) or 1)
