"""How much an engine's capped logs hold. They take long to fill, and look like a leak until then.

Each entry is weighed once, so the cost ends when the logs are full.
"""

import gc
import sys
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from memwatch.explain import containers
from memwatch.explain.object_rules import RuleBook
from memwatch.frameworks.objects import FrameworkObjects

_LARGEST_SMALL_OBJECT, _ALIGNMENT = 512, 16
_HEADERS_OF_A_CONTAINER = 16
_LINK_BYTES, _SLOT_BYTES = 64, 48
"""What an entry of a functools cache takes in its list, and on average in its dict."""
_LEAST_SHARE = 0.02
"""An object with many more references, such as a constant, is not kept alive by a log."""
_MOST_OBJECTS = 50_000
_FEWEST_FOR_A_MEAN = 20


@dataclass
class _Log:
    entries: int = 0
    """How many have been weighed."""
    length: int = 0
    """At the last reading. Newer entries may still share their objects with running tasks."""
    sizes: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """Of the weighed entries: all their bytes, and those in small objects."""


class EngineLogs:
    def __init__(self) -> None:
        self._logs: dict[int, _Log] = {}
        self._rules: RuleBook | None = None
        self.still_to_fill = 0.0

    def read(self, logs: list[Any]) -> tuple[int, int]:
        """All their bytes, and the part in small Python objects."""
        self._logs = {id(log): self._logs.get(id(log)) or _Log() for log in logs}
        shares: dict[int, float] = {}
        whole = small = self.still_to_fill = 0.0
        for log in {id(log): log for log in logs}.values():
            known, length = self._logs[id(log)], containers.length(log) or 0
            if length < known.length:
                known = self._logs[id(log)] = _Log()
            settled = max(known.length, min(length, _FEWEST_FOR_A_MEAN))
            if type(log) is not deque:
                settled = min(length, _FEWEST_FOR_A_MEAN)
                known.sizes = known.sizes if settled == known.entries else _cache_sizes(log)
            elif new := settled - known.entries:
                # A full log has dropped entries since, so its newest stand for those not weighed.
                start = length - new if length == log.maxlen else known.entries
                self._weigh(list(log)[start : start + new], known.sizes, shares)
            known.entries, known.length = settled, length
            factor = length / max(1, settled)
            whole, small = whole + factor * known.sizes[0], small + factor * known.sizes[1]
            if settled >= _FEWEST_FOR_A_MEAN:
                left = (containers.stated_limit(log) or 0) - length
                self.still_to_fill += left * known.sizes[0] / settled
        return round(whole), round(small)

    def _weigh(self, entries: list[Any], sizes: list[float], shares: dict[int, float]) -> None:
        """Each reference to a small object gets an equal share of it.

        A large one may be the user's data, so it counts only if the logs have all its references.
        """
        rules = self._rules = self._rules or RuleBook(FrameworkObjects(), set())
        ours = _own_references([object()])
        pending = [(entries.pop(), 1.0) for _ in range(len(entries))]
        for _ in range(_MOST_OBJECTS + len(pending)):
            if not pending:
                return
            value, share = pending.pop()
            share /= max(1, sys.getrefcount(value) - ours)
            if share < _LEAST_SHARE or not (rule := rules.rules_for(type(value))) or rule.admits:
                continue
            size = rule.size(value) + (_HEADERS_OF_A_CONTAINER if rule.referents else 0)
            if size <= _LARGEST_SMALL_OBJECT:
                size = _aligned(size)
                sizes[0] += share * size
                sizes[1] += share * size
            else:
                shares[id(value)] = shares.get(id(value), 0) + share
                if shares[id(value)] > 1 - _LEAST_SHARE:
                    sizes[0] += size
                    shares[id(value)] = 0
            if rule.referents:
                pending += [(child, share) for child in rule.referents(value)]


def _cache_sizes(cache: Any) -> list[float]:
    """For as many entries as make a mean. A cache of names is soon all that holds its strings."""
    entries = containers.length(cache) or 1
    names = {id(each): each for each in gc.get_referents(cache) if type(each) is str}
    text = sum(_aligned(sys.getsizeof(name)) for name in names.values()) / entries
    count = min(entries, _FEWEST_FOR_A_MEAN)
    return [count * (text + _LINK_BYTES + _SLOT_BYTES), count * (text + _LINK_BYTES)]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _own_references(objects: list[object]) -> int:
    """How many references a local name and the call add, which differs between Pythons."""
    value = objects.pop()
    return sys.getrefcount(value)
