"""How much each route, or kind of task, adds to the heap, measured once a leak is suspected."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from memwatch.model.events import RouteGain

_MOST_READINGS, _MOST_SECONDS = 600, 1.0
"""Measuring ends after this many requests, or when its readings have taken this long."""
_FIRST_REPORT, _READINGS_PER_REPORT = 16, 50
_MOST_ROUTES, _LONGEST_ROUTE = 32, 120
_OTHER_ROUTES = ""
_IDENTIFIER = re.compile(r"(?<=/)(?!v\d+(?:/|$))[^/\d]*\d[^/]*")
"""A part of a path that has a digit, unless it is a version such as `v2`."""


class RouteMeter:
    def __init__(self, live_bytes: Callable[[], int]) -> None:
        self._live_bytes = live_bytes
        self._requests: Counter[str] = Counter()
        self._gains: dict[str, list[int]] = defaultdict(list)
        self._level: int | None = None
        self._readings, self._seconds = 0, 0.0

    def add(self, method: str, path: str, *, is_exact: bool) -> list[RouteGain] | None:
        """Call it after each request. Now and then it returns what has been measured so far.

        `is_exact` says that nothing else has allocated since the request before it ended.
        """
        if self._readings >= _MOST_READINGS or self._seconds >= _MOST_SECONDS:
            return None
        route = path[:_LONGEST_ROUTE]
        if method:  # a task has only a name
            route = f"{method} {_IDENTIFIER.sub('*', route.partition('?')[0])}"
        if route not in self._requests and len(self._requests) >= _MOST_ROUTES:
            route = _OTHER_ROUTES
        self._requests[route] += 1
        started = time.thread_time()
        before, self._level = self._level, self._live_bytes() if is_exact else None
        self._seconds += time.thread_time() - started if is_exact else 0
        if before is None or self._level is None:
            count = self._requests.total()
            return None if count < _FIRST_REPORT or count.bit_count() > 1 else self._report()
        self._gains[route].append(self._level - before)
        self._readings += 1
        is_due = self._readings == _FIRST_REPORT or not self._readings % _READINGS_PER_REPORT
        return self._report() if is_due else None

    def _report(self) -> list[RouteGain]:
        # The median leaves out the one request in which Python collects everyone's garbage.
        gains = {route: sorted(self._gains[route]) for route in list(self._requests)}
        return [
            RouteGain(route, self._requests[route], len(own), own[len(own) // 2] if own else 0)
            for route, own in gains.items()
        ]
