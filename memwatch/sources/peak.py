"""A stream of allocations as a source of events: the lines that were live at its highest point."""

import contextlib
import heapq
import linecache
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import psutil
from msgspec.structs import replace

from memwatch.agent.loading import SNIPPET_FILES
from memwatch.explain.user_code import Line, UserCode, shown_path
from memwatch.model import Peak, PeakSite
from memwatch.model.events import Event, Noted, Peaked, PeakOffered
from memwatch.probes.process import private_bytes

_POLL_SECONDS = 0.005
_NEW_HIGH = 1.01
_READINGS_AFTER_A_HIGH = 3
"""memray sends what it has every 10 ms, so the stream lags a little behind the process."""
_BUSY_WAIT, _IDLE_WAIT, _LEAST_IDLE_SECONDS = 1, 20, 0.05
"""A reading holds the stream up, so the next one waits for this many times its cost."""
_MOST_STACKS, _MOST_SITES, _LEAST_SITE_SHARE = 2000, 20, 0.01
_SECONDS_TO_DRAIN = 10.0


class _Code(UserCode):
    """The user's code, as seen from outside its process."""

    def __init__(self, offer: PeakOffered) -> None:
        super().__init__(SimpleNamespace(__module__=offer.home))
        self._standard_library = offer.standard_library

    def owns(self, file: str) -> bool:
        is_standard = file.startswith(self._standard_library) and "-packages" not in file
        return file in SNIPPET_FILES or (super().owns(file) and not is_standard)


class PeakSource:
    """It keeps only the allocations that are live, so it does not grow with the length of a job."""

    def __init__(self, emit: Callable[[Event], object]) -> None:
        self._emit = emit
        self._thread: threading.Thread | None = None
        self._peak, self._most_private = Peak(bytes=0, traced_bytes=0), 0
        self._earlier: Counter[Line | None] = Counter()
        """What was live when the last stream ended. An explanation interrupts the stream."""
        self._earlier_process: tuple[int, int] | None = None

    def follow(self, offer: PeakOffered) -> None:
        # A daemon, because memray tries to connect for ever if the process died before listening.
        self._thread = threading.Thread(target=self._run, args=(offer, self._thread), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Waits for the rest of the stream, once the process has ended or has stopped tracing."""
        if self._thread:
            self._thread.join(_SECONDS_TO_DRAIN)

    def _run(self, offer: PeakOffered, previous: threading.Thread | None) -> None:
        if previous:
            previous.join(_SECONDS_TO_DRAIN)
        if self._earlier_process != (offer.pid, offer.process):
            self._earlier, self._earlier_process = Counter(), (offer.pid, offer.process)
        try:
            import memray

            time.sleep(0.02)  # a first attempt that fails makes memray wait for half a second
            with memray.SocketReader(port=offer.port) as reader:
                self._read(reader, offer)
        except (ImportError, OSError, RuntimeError) as error:
            self._emit(Noted(f"--peak could not read the allocations: {error}"))

    def _read(self, reader: Any, offer: PeakOffered) -> None:
        code, private, high, due = _Code(offer), 0, 0, 0
        read_at = cost = 0.0
        while reader.is_active:
            time.sleep(_POLL_SECONDS)
            with contextlib.suppress(psutil.Error):
                private = private_bytes(psutil.Process(offer.pid)) or private
            self._most_private = max(self._most_private, private)
            self._shrink_earlier(private)
            if private > _NEW_HIGH * high:
                high, due = private, _READINGS_AFTER_A_HIGH
            wait = _BUSY_WAIT * cost if due else max(_LEAST_IDLE_SECONDS, _IDLE_WAIT * cost)
            if time.monotonic() - read_at >= wait:
                started = time.thread_time()
                self._take(list(reader.get_current_snapshot(merge_threads=True)), code)
                read_at, cost, due = time.monotonic(), time.thread_time() - started, max(0, due - 1)
        # After a kill, this is what the process held as it died.
        last = list(reader.get_current_snapshot(merge_threads=True))
        self._take(last, code, is_last=True)
        # An allocation is traced before it is touched, so the process went on growing after it.
        self._emit(Peaked(replace(self._peak, bytes=self._most_private)))
        self._earlier = _by_line(last, code) + self._earlier

    def _take(self, records: list[Any], code: UserCode, *, is_last: bool = False) -> None:
        earlier = self._earlier
        total = sum(record.size for record in records) + earlier.total()
        if total <= (self._peak.traced_bytes or 0) * (1 if is_last else _NEW_HIGH):
            return
        sites = [
            PeakSite(
                file=shown_path(line[0]),
                line=line[1],
                bytes=size,
                source=linecache.getline(*line).strip()[:200],
            )
            for line, size in (_by_line(records, code) + earlier).most_common(_MOST_SITES)
            if line and size >= _LEAST_SITE_SHARE * total
        ]
        self._peak = Peak(bytes=self._most_private, sites=sites, traced_bytes=total)
        self._emit(Peaked(self._peak))

    def _shrink_earlier(self, private: int) -> None:
        """A stream shows no frees of an earlier one's blocks, but they must fit in the process."""
        total = self._earlier.total()
        if 0 < private < total:
            sizes = self._earlier.items()
            self._earlier = Counter({line: size * private // total for line, size in sizes})


def _by_line(records: list[Any], code: UserCode) -> Counter[Line | None]:
    sizes: Counter[Line | None] = Counter()
    for record in heapq.nlargest(_MOST_STACKS, records, key=lambda record: record.size):
        sizes[code.charge((file, line) for _, file, line in record.stack_trace())] += record.size
    sizes[None] += sum(record.size for record in records) - sizes.total()
    return sizes
