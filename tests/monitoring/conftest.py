import itertools
import socket

import made
import pytest

from memwatch import clock
from memwatch.model import Sample
from memwatch.model.events import Ended, LoopStarted, ProcessEnded, ProcessStarted, Sampled
from memwatch.session.job import JobSession


class Server:
    """A real session, which is sent the events of a server whose memory a test chooses."""

    def __init__(self, path=None):
        self.recording = made.Job(path)
        self.session = JobSession(self.recording, self.recording.options)
        self._began, self._numbers, self._served = clock.now(), itertools.count(1), {}
        self.session.handle(ProcessStarted(100, "main"))
        self._start_loop(0)

    @property
    def seconds(self):
        return clock.now() - self._began

    def start_worker(self, role="worker"):
        number = next(self._numbers)
        self.session.handle(ProcessStarted(100 + number, role, self.seconds, 100, process=number))
        self._start_loop(number)
        return number

    def end_worker(self, number):
        del self._served[number]
        self.session.handle(ProcessEnded(self.seconds, process=number))

    def serve(self, seconds, gains):
        """Time passes, and each process is sampled. `gains` has the bytes of those that grew."""
        clock.sleep(seconds)
        for number in self._served:
            gain = int(gains.get(number, 0))
            sample = Sample(
                iteration=self._served[number],
                seconds=self.seconds,
                rss=made.PROCESS + gain,
                heap=made.BASE + gain,
                mapped=0,
            )
            self._served[number] += 10 * seconds
            self.session.handle(Sampled(1, sample, process=number))

    def end(self):
        self.session.handle(Ended(self.seconds, 0))
        self.recording.close()

    def _start_loop(self, number):
        self._served[number] = 0
        self.session.handle(LoopStarted(1, "request", "requests", made.EXACT, process=number))


@pytest.fixture
def server(manual_clock, tmp_path):
    return Server(tmp_path / "server.jsonl")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]
