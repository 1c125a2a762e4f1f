"""Weighing the garbage that Python has not collected yet, without collecting it.

A collection would run the job's finalizers. So this finds the unreachable objects as the collector
does, by counting references, and frees nothing.
"""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from memwatch.explain.object_rules import HEADER_BYTES, RuleBook
from memwatch.frameworks.protocol import ObjectDescriber

_OBJECTS_PER_CALL = 10_000
# Python runs a full collection once the objects that survived since the last one come to a
# quarter of those that survived that one.
_FULL_COLLECTION_SHARE = 1 / 4


class Garbage(NamedTuple):
    objects: int
    """The unreachable objects that the collector tracks."""
    bytes: int
    objects_until_collection: int
    tracked: int
    """All the objects that the collector tracks."""


def weigh_garbage(describer: ObjectDescriber) -> Garbage:
    tracked = gc.get_objects()
    garbage = _unreachable(tracked)
    young, middle, old = gc.get_threshold()
    until_collection = max(_FULL_COLLECTION_SHARE * len(tracked), young * (middle + 1) * (old + 1))
    return Garbage(
        len(garbage),
        _bytes_of(garbage, RuleBook(describer, None)),
        int(until_collection),
        len(tracked),
    )


def _unreachable(tracked: list[Any]) -> list[Any]:
    inner_references = Counter(map(id, _referents(tracked)))
    counts = _reference_counts(tracked)
    reached = [
        value
        for value, count in zip(tracked, counts, strict=True)
        if count > inner_references[id(value)]
    ]
    left = dict(zip(map(id, tracked), tracked, strict=True))
    while reached := [left.pop(id(value)) for value in reached if id(value) in left]:
        reached = list(_referents(reached))
    return list(left.values())


def _bytes_of(garbage: list[Any], book: RuleBook) -> int:
    """Of these objects, and of the untracked ones, such as arrays, that only they refer to."""
    total, level = 0, garbage
    references: Counter[int] = Counter()
    while level:
        total += _own_bytes(level, book)
        level = _untracked_referents(level, book, references)
        counts = _reference_counts(level)
        level = [v for v, count in zip(level, counts, strict=True) if count <= references[id(v)]]
    return total


def _own_bytes(values: list[Any], book: RuleBook) -> int:
    rules = (book.rules_for(type(value)) for value in values)
    return sum(r.size(v) + HEADER_BYTES for r, v in zip(rules, values, strict=True) if r)


def _untracked_referents(values: list[Any], book: RuleBook, references: Counter[int]) -> list[Any]:
    """Each of them once. `references` counts how often they were referred to."""
    found = {}
    for value in values:
        rules = book.rules_for(type(value))
        for child in rules.referents(value) if rules and rules.referents else ():
            if not gc.is_tracked(child):
                references[id(child)] += 1
                found[id(child)] = child
    return list(found.values())


def _referents(values: list[Any]) -> Iterator[Any]:
    for start in range(0, len(values), _OBJECTS_PER_CALL):
        yield from gc.get_referents(*values[start : start + _OBJECTS_PER_CALL])


def _reference_counts(values: list[Any]) -> list[int]:
    """Without the references from this list and from counting them."""
    (ours,) = map(sys.getrefcount, [object()])
    return [count - ours for count in map(sys.getrefcount, values)]
