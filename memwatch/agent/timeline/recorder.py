"""Writing spans to a temporary file as they open and close, so that a kill loses none."""

import json
import sys
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from memwatch.agent.timeline import spans
from memwatch.hook_registry import lasting

MOST_OF_ONE_NAME = 10_000
MOST_SPANS = 200_000
_QUICK_READING = 0.002
_SLOW_READING_SECONDS, _SLOW_READING_SHARE = 2.0, 0.1
"""Slower readings may take this long in all, plus this share of the job's time."""


class Recorder:
    """Lines are `[mark, microseconds, live bytes, RSS, ...]`. Never raises into the job."""

    def __init__(self, spool: Path, live_bytes: Callable[[], int]) -> None:
        self._file = spool.open("ab", buffering=0)
        self._live_bytes, self._process = live_bytes, psutil.Process()
        self._started = time.perf_counter()
        self._open: dict[int, list[tuple[str, bool]]] = {}
        self._counts: Counter[str] = Counter()
        self._total = 0
        self._live, self._reading_seconds = 0, 0.0
        spans.recorder = self

    def close(self) -> None:
        if spans.recorder is self:
            spans.recorder = None
        self._file.close()

    def begin(self, name: str, category: str, number: int | None = None) -> None:
        track, title = _track()
        kept = self._counts[name] < MOST_OF_ONE_NAME and self._total < MOST_SPANS
        self._open.setdefault(track, []).append((name, kept))
        if kept:
            self._counts[name] += 1
            self._total += 1
            self._write("B", track, title, name, category, number)
        elif self._counts[name] == MOST_OF_ONE_NAME or self._total == MOST_SPANS:
            self._counts[name] += name in self._counts
            self._total += self._total == MOST_SPANS
            self._write("full", name if self._total < MOST_SPANS else None)

    def end(self, name: str) -> None:
        """Also closes any inner span that an exception left open."""
        track, _ = _track()
        stack = self._open.get(track, [])
        closed = None if any(entry[0] == name for entry in stack) else name
        while closed != name:
            closed, kept = stack.pop()
            if kept:
                self._write("E", track)
        if not stack:
            self._open.pop(track, None)

    def mark(self) -> None:
        """Writes the current memory, for the counters in the trace."""
        self._write("C")

    def _write(self, mark: str, *fields: object) -> None:
        try:
            now = time.perf_counter()
            affordable = _SLOW_READING_SECONDS + _SLOW_READING_SHARE * (now - self._started)
            if self._reading_seconds <= affordable:
                self._live = self._live_bytes() - tracemalloc.get_tracemalloc_memory()
                # On a heap with a million free blocks, one reading takes a third of a second.
                cost = time.perf_counter() - now
                self._reading_seconds += cost if cost > _QUICK_READING else 0
            at = round(((time.perf_counter() if mark == "B" else now) - self._started) * 1e6)
            line = [mark, at, self._live, self._process.memory_info().rss, *fields]
            self._file.write(f"{json.dumps(line)}\n".encode())
        except (OSError, ValueError, psutil.Error):
            self.close()


def _track() -> tuple[int, str]:
    asyncio = sys.modules.get("asyncio.tasks")
    loop = (
        asyncio.events._get_running_loop() if hasattr(asyncio, "current_task") and asyncio else None
    )
    if asyncio and loop and (task := asyncio.current_task(loop)):
        return id(task), task.get_name()
    return threading.get_native_id(), threading.current_thread().name


def _stop_in_child() -> None:
    spans.recorder = None


lasting.in_forked_child(_stop_in_child)
