"""The times of any number of steps, as a histogram whose buckets are 1% wide."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_BUCKETS_PER_E = 100


def bucket_of(seconds: float) -> int:
    return round(math.log(seconds + 1e-9) * _BUCKETS_PER_E)


class Slice(NamedTuple):
    seconds: float
    counts: list[tuple[int, int]]
    """Each bucket that is in use, with its number of steps."""

    @property
    def steps(self) -> int:
        return sum(count for _, count in self.counts)

    def quantile(self, share: float) -> float:
        """The time within which this share of the steps finished."""
        remaining = share * self.steps
        for bucket, count in sorted(self.counts):
            remaining -= count
            if remaining <= 0:
                return math.exp(bucket / _BUCKETS_PER_E)
        raise ValueError("a slice without steps has no quantile")


def joined(slices: Iterable[Slice]) -> Slice:
    seconds, buckets = 0.0, Counter[int]()
    for part in slices:
        seconds += part.seconds
        buckets.update(dict(part.counts))
    return Slice(seconds, list(buckets.items()))
