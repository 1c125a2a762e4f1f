"""`--tensorboard`: the figures as scalars, written by the watcher whatever the job's framework."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2

from memwatch import clock
from memwatch.errors import MemwatchError
from memwatch.files import file_stems
from memwatch.monitoring.figures import Figures
from memwatch.session.alerts import say

_POLL_SECONDS = 1.0


class _Scalars:
    def __init__(self, folder: Path, figures: Figures) -> None:
        self._folder, self._figures = folder, figures
        self._written: dict[str, object] = {}
        self.has_ended = threading.Event()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # SummaryWriter would put a multiprocessing queue between us and any failed write.
            prefix, suffix = str(folder.absolute() / "events"), f".{os.getpid()}.memwatch"
            self._file = EventsWriter(prefix, suffix)
            self._file.flush()
        except OSError as error:
            raise MemwatchError(
                f"cannot write scalars to {folder}: {error.strerror}; choose another folder"
            ) from None

    def follow(self) -> None:
        try:
            with contextlib.closing(self._file):
                while not self.has_ended.wait(_POLL_SECONDS):
                    self._write_what_is_new()
                self._write_what_is_new()
        except OSError as error:
            say(f"no more scalars go to {str(self._folder)!r}: {error.strerror}")

    def _write_what_is_new(self) -> None:
        """The step is the job's second, since its processes count different things."""
        for process in self._figures.read():
            news = process.sampled_at, process.values["leak"]
            if self._written.get(process.name) == news:
                continue
            self._written[process.name] = news
            event = event_pb2.Event(wall_time=clock.calendar(), step=round(process.sampled_at))
            (stem,) = file_stems([process.name])
            for key, value in process.values.items():
                if math.isfinite(value):
                    event.summary.value.add(tag=f"memwatch/{stem}/{key}", simple_value=value)
            self._file.write_event(event)
        self._file.flush()


@contextlib.contextmanager
def writing_scalars(folder: Path, figures: Figures) -> Iterator[None]:
    scalars = _Scalars(folder, figures)
    thread = threading.Thread(target=scalars.follow, name="scalars", daemon=True)
    thread.start()
    try:
        yield
    finally:
        scalars.has_ended.set()
        thread.join()
