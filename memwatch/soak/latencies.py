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
    buckets: dict[int, int]

    @property
    def steps(self) -> int:
        return sum(self.buckets.values())

    def quantile(self, share: float) -> float:
        """The least time that this share of the steps stayed within."""
        remaining = share * self.steps
        for bucket in sorted(self.buckets):
            remaining -= self.buckets[bucket]
            if remaining <= 0:
                break
        return math.exp(bucket / _BUCKETS_PER_E)


def joined(slices: Iterable[Slice]) -> Slice:
    seconds, buckets = 0.0, Counter[int]()
    for part in slices:
        seconds += part.seconds
        buckets.update(part.buckets)
    return Slice(seconds, dict(buckets))
