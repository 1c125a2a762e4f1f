"""The measurements of an unfinished search, so that the same command can go on from them."""

import hashlib
import importlib.metadata
from pathlib import Path

from msgspec import Struct

from memwatch.bisect.measuring import Measurement, Request
from memwatch.errors import MemwatchError
from memwatch.model import FORMAT
from memwatch.model.storage import convert, read_json, write_json
from memwatch.processes.interpreter import Interpreter
from memwatch.version import __version__


class _Saved(Struct):
    measurements: list[Measurement]
    format: int = FORMAT


class SavedProgress:
    """A search asks for the same runs in the same order, so it is resumed by replaying them."""

    def __init__(
        self, folder: Path, question: object, sources: list[Path], python: Interpreter
    ) -> None:
        """Nothing is reused once the `question`, a source file or the environment has changed."""
        found = importlib.metadata.distributions(path=python.worker_path())
        installed = sorted(f"{each.name} {each.version}" for each in found)
        files = [(str(file), file.stat().st_mtime_ns) for file in sources if file.exists()]
        key = ascii((question, files, installed, python.executable, Path.cwd(), __version__))
        self._file = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
        try:
            self._kept = convert(read_json(self._file), _Saved, self._file).measurements
        except MemwatchError:  # no file, or a damaged one: the search starts over
            self._kept = []
        self._unused = list(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def take(self, request: Request) -> Measurement | None:
        found = next((saved for saved in self._unused if saved.request == request), None)
        if found:
            self._unused.remove(found)
        return found

    def add(self, measurement: Measurement) -> None:
        if measurement.run:  # a failed download may work next time
            self._kept.append(measurement)
            write_json(_Saved(self._kept), self._file)

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
