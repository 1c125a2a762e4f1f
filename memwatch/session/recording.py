"""A recording on disk: one JSON event per line. It stays readable wherever it is cut off."""

import contextlib
import json
import os
from pathlib import Path

import msgspec

from memwatch.channel import encode_line
from memwatch.decoding import decode
from memwatch.errors import MemwatchError
from memwatch.files import write_atomically
from memwatch.model.events import RECORDING_FORMAT, Announced, Event, Noted, Started
from memwatch.model.journal import Journal
from memwatch.model.storage import parse_json, starts_a_recording
from memwatch.session.recording_lock import RecordingLock
from memwatch.whole_files import read_whole, too_deep

_LINES_BETWEEN_REWRITES = 1_000
_LINES_BETWEEN_RETRIES = 20


class Recording:
    """Keeps a journal and its file in step. A failed write is noted, and never raised.

    It refuses a file that another watcher is writing.
    """

    def __init__(self, started: Started, path: str | Path | None) -> None:
        self.journal, self.path = Journal(started), Path(path) if path else None
        self._lock = RecordingLock(self.path)
        self._until_rewrite = 0
        self._is_whole = False
        self._rewrite()

    def add(self, event: Event) -> None:
        if isinstance(event, Announced):
            return
        self.journal.add(event)
        self._until_rewrite -= 1
        if self._until_rewrite <= 0:
            self._rewrite()
        elif self.path and self._is_whole:
            try:
                # The file is opened each time, because a job may close any descriptor.
                with open(self.path, "ab", opener=_existing) as file:
                    file.write(encode_line(event))
            except OSError:
                self._rewrite()

    def discard(self) -> None:
        if self.path:
            with contextlib.suppress(OSError):
                self.path.unlink()
        self.close()

    def close(self) -> None:
        """Stops writing, and lets another watcher use the file."""
        self.path = None
        self._lock.release()

    def _rewrite(self) -> None:
        """Rewrites the file from the journal, whose size is bounded."""
        if self.path is None:
            return
        try:
            lines = list(map(encode_line, self.journal.events()))
            write_atomically(self.path, b"".join(lines), before_replacing=self._lock.extend_to)
            self._lock.release(keeps_newest=True)
            self._is_whole, self._until_rewrite = (
                True,
                max(_LINES_BETWEEN_REWRITES, len(lines) // 2),
            )
        except MemwatchError as error:
            self._is_whole, self._until_rewrite = False, _LINES_BETWEEN_RETRIES
            self.journal.add(Noted(f"the recording fell behind: {error}"))


def _existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)


def is_recording(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return starts_a_recording(file.read(400))
    except OSError:
        return False


def read_recording(path: Path) -> list[Journal]:
    """One journal for each job in it: the recordings of several workers can be joined by `cat`."""
    lines = [(number, line) for number, line in enumerate(_lines(path), 1) if line.strip()]
    journals: list[Journal] = []
    for number, line in lines:
        try:
            event = _event(parse_json(line), path)
        except RecursionError:
            raise too_deep(f"{path}, line {number}") from None
        except ValueError as error:
            # A kill can cut the last line short. Any other damaged line could change the verdict.
            if journals and number == lines[-1][0] and not line.endswith("\n"):
                break
            raise MemwatchError(
                f"{path}, line {number}: {error}; correct or delete that line"
            ) from None
        if isinstance(event, Started):
            journals.append(Journal(event))
        elif journals:
            journals[-1].add(event)
        else:
            raise MemwatchError(f"{path} has lost its first line, the `began` event; restore it")
    return journals


def _lines(path: Path) -> list[str]:
    *whole, rest = decode(read_whole(path), str(path)).split("\n")
    return [*(f"{line}\n" for line in whole), rest]


def _event(data: object, path: Path) -> Event:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > RECORDING_FORMAT:
        raise MemwatchError(
            f"{path} has `format` {json.dumps(version)}, but this memwatch reads up to "
            f"{RECORDING_FORMAT}; upgrade it"
        )
    try:
        event: Event = msgspec.convert(data, Event)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    return event
