"""Turning recorded spans into a file in Chrome's Trace Event Format, and into a call tree."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memwatch.files import write_atomically
from memwatch.model import Call

_DEEPEST_CALL = 40


@dataclass
class _Node:
    count: int = 0
    microseconds: int = 0
    bytes: int = 0
    below: dict[str, "_Node"] = field(default_factory=dict)


class _Open(NamedTuple):
    at: int
    live: int
    name: str
    category: str
    number: int | None
    node: _Node


class Timeline:
    def __init__(self, spool: Path, name: str, pid: int) -> None:
        self._pid = pid
        self._events: list[str] = []
        self._root = _Node()
        self._open: dict[int, list[_Open]] = {}
        self._threads: dict[int, int] = {}
        self._partial: set[str | None] = set()
        self._emit(ph="M", name="process_name", args={"name": name})
        at = live = 0
        for mark, at, live, rss, *fields in _lines(spool):
            self._emit(ph="C", ts=at, name="live heap", args={"bytes": live})
            self._emit(ph="C", ts=at, name="RSS", args={"bytes": rss})
            if mark == "B":
                self._begin(at, live, *fields)
            elif mark == "E" and self._open.get(fields[0]):
                self._end(at, live, fields[0])
            elif mark == "full":
                self._partial.add(fields[0])
        for track, stack in self._open.items():
            while stack:
                self._end(at, live, track, unfinished=True)

    def write(self, path: Path) -> None:
        events = ",\n".join(self._events)
        write_atomically(
            path, f'{{"displayTimeUnit":"ms","traceEvents":[\n{events}\n]}}\n'.encode()
        )

    def calls(self) -> list[Call]:
        return self._calls(self._root)

    def _calls(self, parent: _Node, depth: int = 0) -> list[Call]:
        return [
            Call(
                name=name,
                count=node.count,
                seconds=node.microseconds / 1e6,
                bytes=node.bytes,
                partial=name in self._partial or None in self._partial,
                calls=self._calls(node, depth + 1) if depth < _DEEPEST_CALL else [],
            )
            for name, node in parent.below.items()
        ]

    def _begin(
        self, at: int, live: int, track: int, title: str, name: str, category: str, number: int
    ) -> None:
        if track not in self._threads:
            # Small numbers: a task's track is an address, and a thread id has 32 bits.
            self._threads[track] = self._pid + len(self._threads)
            self._emit(ph="M", tid=self._threads[track], name="thread_name", args={"name": title})
        stack = self._open.setdefault(track, [])
        node = (stack[-1].node if stack else self._root).below.setdefault(name, _Node())
        stack.append(_Open(at, live, name, category, number, node))

    def _end(self, at: int, live: int, track: int, **remarks: bool) -> None:
        span = self._open[track].pop()
        duration, change = max(0, at - span.at), live - span.live
        span.node.count += 1
        span.node.microseconds += duration
        span.node.bytes += change
        numbered = {} if span.number is None else {"number": span.number}
        self._emit(
            ph="X",
            ts=span.at,
            dur=duration,
            tid=self._threads[track],
            name=span.name,
            cat=span.category,
            args={"live bytes gained": change, **numbered, **remarks},
        )

    def _emit(self, **event: object) -> None:
        defaults = {"pid": self._pid, "tid": self._pid, "ts": 0}
        self._events.append(json.dumps(defaults | event, separators=(",", ":")))


def _lines(spool: Path) -> Iterator[list[Any]]:
    with spool.open("rb") as file:
        for line in file:
            try:
                yield json.loads(line)
            except ValueError:  # the line was cut short by a kill or a full disk
                continue
