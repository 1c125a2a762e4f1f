"""What is known of a job from its events so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from memwatch.model import Diagnosis
from memwatch.model.events import (
    Began,
    Capped,
    Ended,
    Event,
    Explained,
    Found,
    Left,
    Noted,
    Sampled,
    Soaked,
    Versions,
)
from memwatch.recording.series import Series

_MOST_NOTES = 20


@dataclass
class LoopRecord:
    found: Found
    diagnosis: Diagnosis | None = None
    series: Series = field(default_factory=Series)
    latest: Sampled | None = None
    capped: Capped | None = None
    has_ended: bool = False
    traced_to: int = 0
    """The iteration up to which tracing saw the growth go on."""

    @property
    def period(self) -> tuple[float, float]:
        return self.series.first.seconds, self.series.last.seconds

    @property
    def seconds(self) -> float:
        return self.series.last.seconds - self.series.first.seconds

    def events(self) -> Iterator[Event]:
        number = self.found.loop
        yield self.found
        yield from (Sampled(number, sample) for sample in self.series.samples()[:-1])
        yield from filter(None, (self.latest, self.capped))
        if self.diagnosis:
            yield Explained(number, self.diagnosis, iteration=self.traced_to)
        if self.has_ended:
            yield Left(number)


class Journal:
    def __init__(self, began: Began) -> None:
        self.began = began
        self.environment = began.environment
        self.loops: dict[int, LoopRecord] = {}
        self.notes: list[str] = []
        self.soaked: Soaked | None = None
        self.ended: Ended | None = None

    def add(self, event: Event) -> None:
        match event:
            case Versions():
                self.environment = event.environment
            case Found():
                # A loop that starts over, as a second `fit` on one line does, has the same leak.
                earlier = self.loops.get(event.loop)
                self.loops[event.loop] = LoopRecord(event, earlier.diagnosis if earlier else None)
            case Noted() if event.text not in self.notes and len(self.notes) < _MOST_NOTES:
                self.notes.append(event.text)
            case Soaked():
                self.soaked = event
            case Ended():
                self.ended = event
            case Sampled() | Left() | Capped() | Explained() if event.loop in self.loops:
                self._add_to(self.loops[event.loop], event)

    def _add_to(self, loop: LoopRecord, event: Sampled | Left | Capped | Explained) -> None:
        match event:
            case Sampled():
                if not loop.latest or event.sample.iteration > loop.latest.sample.iteration:
                    loop.series.add(event.sample)
                    loop.latest = event
            case Left(forget=True):
                del self.loops[event.loop]
            case Left():
                loop.has_ended = True
            case Capped():
                loop.capped = event
            case Explained() if event.diagnosis.sites or not (loop.diagnosis or Diagnosis()).sites:
                loop.diagnosis = event.diagnosis
                loop.traced_to = event.iteration if event.diagnosis.leaks else 0

    def events(self) -> Iterator[Event]:
        """The fewest that give this journal again."""
        yield self.began
        yield Versions(self.environment)
        for loop in self.loops.values():
            yield from loop.events()
        yield from map(Noted, self.notes)
        yield from filter(None, (self.soaked, self.ended))
