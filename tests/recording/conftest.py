import made
import pytest

from memwatch.model import Environment, Sample
from memwatch.model.events import Began, Found, Left, Limit, Sampled, Tolerance
from memwatch.recording.file import Recording

PROCESS = 1_000_000_000


class MadeJob(Recording):
    """A process of 1 GB, whose loops follow one another unless they are given a start."""

    def __init__(self, path=None):
        limit = Limit(16 << 30, "as given")
        began = Began(1, "job", Environment(python="3.11"), Tolerance(share=0.01), limit)
        super().__init__(began, path)
        self.now = 0

    def loop(self, unit, marks, gain, *, pace=1, planned=None, start=None, **options):
        number, start = len(self.journal.loops), self.now if start is None else start
        ends = options.pop("ends", True)
        self.add(Found(number, unit, f"loop {number}", made.EXACT, planned))
        for mark in marks:
            self.now, more = start + mark * pace, int(gain(mark))
            sample = Sample(
                iteration=mark,
                seconds=self.now,
                rss=PROCESS + more,
                heap=made.BASE + more,
                mapped=0,
            )
            self.add(Sampled(number, sample, **options))
        if ends:
            self.add(Left(number))


@pytest.fixture(scope="session")
def made_job():
    return MadeJob
