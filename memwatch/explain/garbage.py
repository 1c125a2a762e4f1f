"""Weighing the garbage that Python has not collected yet, without collecting it.

A collection would run the job's finalizers. So this finds the unreachable objects as the collector
does, by counting references, and frees nothing.
"""

import bisect
import gc
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from memwatch.cells import format_place
from memwatch.explain import containers
from memwatch.explain.object_rules import HEADER_BYTES, RuleBook
from memwatch.explain.paths import expression, links_along
from memwatch.explain.source_search import line_that_sets
from memwatch.explain.user_code import UserCode, namespace, shown_path
from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.units import format_size

_OBJECTS_PER_CALL = 10_000
_STARTS, _MOST_LINKS = 15, 8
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
    description: str = ""
    """Its type, the links of its cycle, their line, and what a collection would free."""


def weigh_garbage(describer: ObjectDescriber, code: UserCode | None = None) -> Garbage:
    """With `code`, it is described too."""
    tracked = gc.get_objects()
    garbage = _unreachable(tracked)
    young, middle, old = gc.get_threshold()
    until_collection = max(_FULL_COLLECTION_SHARE * len(tracked), young * (middle + 1) * (old + 1))
    size = _bytes_of(garbage, RuleBook(describer, None))
    cycle = _heaviest_cycle(garbage, RuleBook(describer, None)) if code else []
    description = _described(cycle, size, code) if cycle and code else ""
    return Garbage(len(garbage), size, int(until_collection), len(tracked), description)


def _heaviest_cycle(garbage: list[Any], book: RuleBook) -> list[Any]:
    """Going back from any garbage leads to a cycle. Heavier objects are started from more often."""
    referrer = {id(child): value for value in garbage for child in gc.get_referents(value)}
    sizes = (_own_bytes([v, *_untracked_referents([v], book, Counter())], book) for v in garbage)
    ends = list(itertools.accumulate(sizes))
    cycles: dict[frozenset[str], list[list[Any]]] = {}
    for start in range(_STARTS if garbage else 0):
        value, passed = garbage[bisect.bisect_left(ends, ends[-1] * (start + 0.5) / _STARTS)], {}
        while value is not None and id(value) not in passed:
            passed[id(value)], value = value, referrer.get(id(value))
        if value is not None:
            cycle = list(passed.values())[list(passed).index(id(value)) :][::-1]
            cycles.setdefault(frozenset(map(containers.type_name, cycle)), []).append(cycle)
    return max(cycles.values(), key=len, default=[[]])[0]


def _described(cycle: list[Any], size: int, code: UserCode) -> str:
    modules, own = [containers.module_name(type(value)) for value in cycle], code.modules()
    # The user knows a cycle best by an object of their own class.
    first = min(range(len(cycle)), key=lambda i: (modules[i] not in own, modules[i] == "builtins"))
    links = [link for _, link in links_along(cycle[first:] + cycle[: first + 1], from_root=False)]
    name, chain = containers.type_name(cycle[first]), expression(links[:_MOST_LINKS])
    files = (namespace(module).get("__file__") for module in own.values())
    line = line_that_sets({link.name for link in links}, (f for f in files if type(f) is str))
    place = f" (set at {format_place(shown_path(line[0]), line[1])})" if line else ""
    return (
        f"{name} objects are garbage in reference cycles: {name}{chain} leads back to the "
        f"{name}{place}. A collection would free {format_size(size)}. Break that link when you "
        f"are done with the {name}, or call gc.collect() now and then"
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
