"""`--tensorboard`: the figures as scalars, written by the watcher whatever the job's framework."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from memwatch import clock
from memwatch.files import check_writable, file_stems
from memwatch.monitoring.figures import Figures
from memwatch.session.alerts import say

if TYPE_CHECKING:
    from tensorboardX.event_file_writer import EventsWriter

_POLL_SECONDS = 1.0


class _Scalars:
    def __init__(self, folder: Path, figures: Figures) -> None:
        self._folder, self._figures = folder, figures
        self._written: dict[str, object] = {}
        self.has_ended = threading.Event()

    def follow(self) -> None:
        # The library loads NumPy, which the job should not wait for.
        while self._figures.session is None and not self.has_ended.wait(_POLL_SECONDS):
            pass
        # SummaryWriter would put a multiprocessing queue between us and any failed write.
        from tensorboardX.event_file_writer import EventsWriter

        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            prefix, suffix = str(self._folder / "events"), f".{os.getpid()}.memwatch"
            with contextlib.closing(EventsWriter(prefix, suffix)) as file:
                while not self.has_ended.wait(_POLL_SECONDS):
                    self._write_what_is_new(file)
                self._write_what_is_new(file)
        except OSError as error:
            say(f"no more scalars go to {str(self._folder)!r}: {error.strerror}")

    def _write_what_is_new(self, file: "EventsWriter") -> None:
        """The step is the job's second, since its processes count different things."""
        from tensorboardX.proto import event_pb2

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
            file.write_event(event)
        file.flush()


@contextlib.contextmanager
def writing_scalars(folder: Path, figures: Figures) -> Iterator[None]:
    check_writable(folder / "events")
    scalars = _Scalars(folder.absolute(), figures)
    thread = threading.Thread(target=scalars.follow, name="scalars", daemon=True)
    thread.start()
    try:
        yield
    finally:
        scalars.has_ended.set()
        thread.join()
