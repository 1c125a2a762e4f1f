"""Made samples and results, for tests of what works on them."""

import itertools
import random

from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.judge.verdict import judge
from memwatch.model import Environment, Instrument, Run, Sample
from memwatch.model.events import (
    Ended,
    Limit,
    LoopEnded,
    LoopStarted,
    ProcessStarted,
    Sampled,
    Started,
)
from memwatch.model.options import Options
from memwatch.session.recording import Recording

EXACT = Instrument("glibc", 4096, 8192)
BASE = 200_000_000


def schedule(iterations=40_000):
    """Epochs that grow as an open run's do."""
    jitter = random.Random(0)
    marks = [0, 1]
    while marks[-1] < iterations:
        marks.append(marks[-1] + max(1, round(marks[-1] * 0.035 * jitter.uniform(0.6, 1.4))))
    return [mark for index, mark in enumerate(marks) if mark > 200 or index < 2 or index % 6 == 0]


def even(epochs, iterations):
    return list(itertools.accumulate([iterations] * epochs, initial=0))


def samples(marks=None, **signals):
    """Each signal is a function of the iteration. Memory starts from BASE."""
    signals = {"heap": lambda _: 0, "rss": lambda _: 0} | signals
    counts = ("descriptors", "threads", "children")
    return [
        Sample(
            iteration=mark,
            seconds=mark / 10_000,
            **{
                name: int(of(mark)) + (5 if name in counts else BASE)
                for name, of in signals.items()
            },
        )
        for mark in marks or schedule()
    ]


def result(name="step", rate=0, **changes):
    made = samples(even(10, 1000), heap=lambda i: rate * i, mapped=lambda _: 0)
    return replace(judge(name, made, EXACT), **changes)


def run(*results, **versions):
    defaults = {"python": "3.11.7", "tensorflow": "2.22.0", "allocator": "glibc"}
    return Run(environment=Environment(**defaults | versions), results=list(results))


PROCESS = 1_000_000_000


class Job(Recording):
    """A process of 1 GB, whose loops follow one another unless they are given a start."""

    def __init__(self, path=None, age=0):
        self.options = Options().updated(tolerance="1%")
        environment, limit = Environment(python="3.11"), Limit(16 << 30, "as given")
        started = Started.of("job", "job", self.options, environment, limit)
        super().__init__(replace(started, age=age), path)
        self.now = 0

    @classmethod
    def with_a_level_first_process(cls, path):
        job = cls(path)
        job.add(ProcessStarted(100, "main"))
        job.loop("second", range(101), lambda second: 0)
        return job

    def loop(self, unit, marks, gain, *, pace=1, planned=None, start=None, busy=0, **options):
        """`busy` is the share of a processor that the job uses."""
        number = options.pop("number", len(self.journal.loops))
        start, ends = self.now if start is None else start, options.pop("ends", True)
        self.add(LoopStarted(number, unit, f"loop {number}", EXACT, planned))
        for mark in marks:
            self.now = start + mark * pace
            self.add(Sampled(number, self.sample(gain(mark), mark, busy), **options))
        if ends:
            self.add(LoopEnded(number))

    def sample(self, gain, iteration=0, busy=0):
        return Sample(
            iteration=iteration,
            seconds=self.now,
            rss=PROCESS + int(gain),
            heap=BASE + int(gain),
            mapped=0,
            background_seconds=busy * self.now,
        )

    def result(self, exit_code=0, failure=None):
        self.add(Ended(self.now, exit_code, failure))
        return conclude(self.journal, self.options)
