"""Everything that a source has reported so far, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.events import (
    Capped,
    Ended,
    Event,
    Explained,
    LogRead,
    LoopEnded,
    LoopEvent,
    LoopStarted,
    Marked,
    Noted,
    Observed,
    Peaked,
    Sampled,
    Soaked,
    Started,
    Versions,
)
from memwatch.model.series import CAPACITY, Series

_MOST_NOTES = 20
_MOST_LOOPS = 256
_EXIT_CODE_OF_SIGKILL = 137

LoopKey = tuple[int, int]
"""The number of the process, and the number of the loop in it."""


@dataclass
class LoopRecord:
    """One run of a loop."""

    started: LoopStarted
    series: Series
    diagnosis: Diagnosis | None = None
    latest: Sampled | None = None
    capped: Capped | None = None
    has_ended: bool = False
    traced_to: int = 0
    """The iteration up to which tracing saw the growth continue."""
    earlier: "LoopRecord | None" = None
    """The earlier run of this loop that gained the most, as when one line calls `fit` twice."""

    @property
    def unit(self) -> str:
        return self.started.unit

    @property
    def period(self) -> tuple[float, float]:
        return self.series.first.seconds, self.series.last.seconds

    @property
    def seconds(self) -> float:
        return self.series.last.seconds - self.series.first.seconds

    @property
    def gain(self) -> int:
        """How much its memory rose from its middle sample to its last."""
        samples = self.series.samples()
        return samples[-1].live - samples[len(samples) // 2].live if samples else 0

    def events(self) -> Iterator[Event]:
        loop, process = self.started.loop, self.started.process
        if self.earlier:
            yield from self.earlier.events()
        yield self.started
        for sample in self.series.samples()[:-1]:
            yield Sampled(loop, sample, process=process)
        yield from filter(None, (self.latest, self.capped))
        if self.diagnosis:
            yield Explained(loop, self.diagnosis, iteration=self.traced_to, process=process)
        if self.has_ended:
            yield LoopEnded(loop, process=process)


class Journal:
    def __init__(self, started: Started, capacity: int = CAPACITY) -> None:
        """`capacity` is the number of samples that each loop keeps before it thins them."""
        self.started, self._capacity = started, capacity
        self.environment = started.environment
        self.loops: dict[LoopKey, LoopRecord] = {}
        self.notes: list[str] = []
        self.observed: list[Observed] = []
        """The first and the latest of the samples that belong to no loop."""
        self.marked: Marked | None = None
        self.peaked: Peaked | None = None
        self.soaked: Soaked | None = None
        self.log: LogRead | None = None
        self.ended: Ended | None = None

    def add(self, event: Event) -> None:
        match event:
            case Versions():
                self.environment = event.environment
            case LoopStarted():
                self._start_loop(event)
            case Noted() if event.text not in self.notes and len(self.notes) < _MOST_NOTES:
                self.notes.append(event.text)
            case Observed():
                self.observed[1:] = [event]
            case Marked():
                self.marked = event
            case Peaked():
                self.peaked = event
            case Soaked():
                self.soaked = event
            case LogRead():
                self.log = event
            case Ended():
                self.ended = event
            case Sampled() | LoopEnded() | Capped() | Explained() if loop := self.loop_of(event):
                self._add_to(loop, event)

    @property
    def was_killed(self) -> bool:
        """Whether the job ran out of memory, or was ended by SIGKILL as such a job is."""
        failure = self.ended and self.ended.failure
        if not (self.ended and failure):
            return False
        return failure.kind == "memory" or self.ended.exit_code == _EXIT_CODE_OF_SIGKILL

    def loop_of(self, event: LoopEvent) -> LoopRecord | None:
        return self.loops.get((event.process, event.loop))

    def sampled_loops(self) -> list[LoopRecord]:
        """Every run of a loop that has a sample."""
        runs = (run for loop in self.loops.values() for run in (loop.earlier, loop))
        return [run for run in runs if run and run.latest]

    def events(self) -> Iterator[Event]:
        """The fewest events that give this journal again."""
        yield self.started
        yield Versions(self.environment)
        yield from self.observed
        for loop in self.loops.values():
            yield from loop.events()
        yield from map(Noted, self.notes)
        yield from filter(None, (self.marked, self.peaked, self.soaked, self.log, self.ended))

    def _start_loop(self, event: LoopStarted) -> None:
        key, loop = (event.process, event.loop), LoopRecord(event, Series(self._capacity))
        if previous := self.loops.get(key):
            loop.diagnosis = previous.diagnosis  # the same line has the same leak
            runs = [run for run in (previous.earlier, previous) if run and run.gain > 0]
            loop.earlier = max(runs, key=lambda run: run.gain, default=None)
            previous.earlier = None
        elif len(self.loops) >= _MOST_LOOPS:
            ended = [old for old, record in self.loops.items() if record.has_ended]
            del self.loops[min(ended or self.loops, key=lambda old: self.loops[old].gain)]
        self.loops[key] = loop

    def _add_to(self, loop: LoopRecord, event: LoopEvent) -> None:
        match event:
            case Sampled():
                if not loop.latest or event.sample.iteration > loop.latest.sample.iteration:
                    loop.series.add(event.sample)
                    loop.latest = event
            case LoopEnded(forget=True) if loop.earlier:
                self.loops[event.process, event.loop] = loop.earlier
            case LoopEnded(forget=True):
                del self.loops[event.process, event.loop]
            case LoopEnded():
                loop.has_ended = True
            case Capped():
                loop.capped = event
            case Explained() if _detail(event.diagnosis) >= _detail(loop.diagnosis):
                loop.diagnosis = event.diagnosis
                loop.traced_to = event.iteration if event.diagnosis.leaks else 0


def _detail(diagnosis: Diagnosis | None) -> tuple[bool, bool]:
    """A second attempt that finds less does not replace the first."""
    return (bool(diagnosis.sites), bool(diagnosis.leaks)) if diagnosis else (False, False)
