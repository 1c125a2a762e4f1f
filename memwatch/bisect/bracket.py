"""Which version to try next, given the outcomes so far."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memwatch.model.bisect import Outcome

# Past this many, only the edges of a stretch of skipped versions are looked for.
_MOST_SKIPS = 8


@dataclass(frozen=True)
class Bracket:
    """The bad version and the good one that are nearest to each other, and those between."""

    bad: str
    good: str | None
    between: list[str]
    bad_before: int
    """How far `bad` is from where the search began."""

    def next_version(self, outcomes: Mapping[str, Outcome]) -> str | None:
        between = self.between
        skipped = [index for index, version in enumerate(between) if version in outcomes]
        if self.good is None and between and between[-1] not in outcomes:
            # Doubling the distance finds the nearest boundary, and seldom needs old releases.
            reached = skipped[-1] + 1 if skipped else 0
            distance = max(1, 2 * (self.bad_before + reached))
            return between[min(distance - self.bad_before, len(between)) - 1]
        gaps = [range(a + 1, b) for a, b in itertools.pairwise([-1, *skipped, len(between)])]
        gap = max([gaps[0], gaps[-1]], key=len)
        if not gap and len(skipped) < _MOST_SKIPS:
            gap = max(gaps, key=len)
        return between[gap[len(gap) // 2]] if gap else None

    def steps_left(self, outcomes: Mapping[str, Outcome]) -> int:
        return sum(version not in outcomes for version in self.between).bit_length()


def find_bracket(path: Sequence[str], outcomes: Mapping[str, Outcome]) -> Bracket | None:
    """`path` leads away from the bad end, to older versions or to newer ones."""
    known = [outcomes.get(version) for version in path]
    good = known.index("good") if "good" in known else len(path)
    bad = max((index for index in range(good) if known[index] == "bad"), default=None)
    if bad is None:
        return None
    return Bracket(
        path[bad], path[good] if good < len(path) else None, list(path[bad + 1 : good]), bad
    )
