"""Everything that a source has reported so far, in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.events import (
    Capped,
    Copied,
    Dropped,
    Ended,
    Event,
    Explained,
    Limit,
    LogRead,
    LoopEnded,
    LoopEvent,
    LoopStarted,
    Marked,
    Noted,
    Observed,
    Peaked,
    ProcessEnded,
    ProcessStarted,
    Reaped,
    Routed,
    Sampled,
    Soaked,
    Started,
    Versions,
)
from memwatch.model.measurement import Sample
from memwatch.model.processes import Identity
from memwatch.model.run import Failure
from memwatch.model.series import CAPACITY, Series

_SIGKILL = 9
_MOST_NOTES = _MOST_EXPLANATIONS = 20
_MOST_LOOPS = 256
_MOST_ENDED_CHILDREN, _MOST_ROLES = 64, 20
_OTHER_ROLES = "other"
_EXIT_CODE_OF_SIGKILL = 137

LoopKey = tuple[int, int]
"""The number of the process, and the number of the loop in it."""


@dataclass
class LoopRecord:
    """One run of a loop."""

    started: LoopStarted
    series: Series
    latest: Sampled | None = None
    capped: Capped | None = None
    routed: Routed | None = None
    has_ended: bool = False
    returned: Sample | None = None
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
    def pace(self) -> float:
        """The seconds per iteration."""
        return self.seconds / max(1, self.series.last.iteration - self.series.first.iteration)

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
        yield from filter(None, (self.latest, self.capped, self.routed))
        if self.has_ended:
            yield LoopEnded(loop, returned=self.returned, process=process)


@dataclass
class ChildRecord:
    """One of the job's other processes."""

    started: ProcessStarted
    journal: "Journal"
    copied: Copied | None = None
    ended: ProcessEnded | None = None

    @property
    def worth(self) -> tuple[bool, bool, bool, int, int]:
        """The ended child with the least is dropped first."""
        loops = self.journal.sampled_loops()
        return (
            bool(self.journal.explanations),
            self.journal.was_killed,
            self.started.identity.ranks is not None,
            max((loop.gain for loop in loops), default=0),
            self.started.process,
        )

    def end(self, event: ProcessEnded) -> None:
        self.ended = event
        if event.exit_code == -_SIGKILL:  # its growth is judged as that of a killed job is
            failure = Failure("crash", "stopped by SIGKILL")
            self.journal.add(Ended(event.seconds, _EXIT_CODE_OF_SIGKILL, failure))

    def events(self) -> Iterator[Event]:
        yield self.started
        yield from self.journal.timeline()
        yield from filter(None, (self.copied, self.ended))


class Journal:
    """Its loops are those of the job's first process. Each child has a journal of its own."""

    def __init__(self, started: Started, capacity: int = CAPACITY) -> None:
        """`capacity` is the number of samples that each loop keeps before it thins them."""
        self.started, self._capacity = started, capacity
        self.environment = started.environment
        self.loops: dict[LoopKey, LoopRecord] = {}
        self.explanations: list[Explained] = []
        """Each belongs to a stretch of the timeline, whichever loop is judged in the end."""
        self.notes: list[str] = []
        self.lost_sight: Noted | None = None
        """Why memwatch saw nothing of one of the job's processes from some time on."""
        self.unseen_work: Noted | None = None
        self.identity = Identity()
        self.observed: list[Observed] = []
        """The first and the latest of the samples that belong to no loop."""
        self.marked: Marked | None = None
        self.peaked: Peaked | None = None
        self.soaked: Soaked | None = None
        self.log: LogRead | None = None
        self.ended: Ended | None = None
        self.first_process: ProcessStarted | None = None
        self.children: dict[int, ChildRecord] = {}
        self.dropped: Counter[str] = Counter()

    def add(self, event: Event) -> None:
        child = self.children.get(event.process)
        if isinstance(event, Noted) and event.ends_watch:
            self.lost_sight = event
        if isinstance(event, Noted) and event.is_unseen_work:
            self.unseen_work = event
        match event:
            case ProcessStarted(parent=None):
                self.first_process, self.identity = event, event.identity
            case ProcessStarted():
                child = child or ChildRecord(event, Journal(self.started, self._capacity))
                child.started, child.journal.identity = event, event.identity
                self.children[event.process] = child
            case ProcessEnded(forget=True):
                self.children.pop(event.process, None)
            case ProcessEnded() if child:
                child.end(event)
                self._drop_a_child()
            case Reaped():
                self._add_exit_code(event)
            case Copied() if child:
                child.copied = event
            case Dropped():
                self.dropped.update(event.counts)
            case Versions() if child:
                child.journal.add(event)
                # A server's framework is imported by its workers alone.
                known = {name: value for name, value in asdict(self.environment).items() if value}
                self.environment = replace(event.environment, **known)
            case Versions():
                self.environment = event.environment
            case _ if child and not isinstance(event, Noted):
                child.journal.add(event)
            case LoopStarted():
                self._start_loop(event)
            case Noted() if event.text not in self.notes and len(self.notes) < _MOST_NOTES:
                self.notes.append(event.text)
            case Explained():
                self._add_explanation(event)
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
            case _ if isinstance(event, LoopEvent) and (loop := self.loop_of(event)):
                self._add_to(loop, event)

    @property
    def limit(self) -> Limit | None:
        """The process's own memory limit, or else the job's."""
        own = self.identity
        return Limit(own.limit, own.limit_source) if own.limit else self.started.limit

    @property
    def was_killed(self) -> bool:
        """Whether the job ran out of memory, or was ended by SIGKILL as such a job is."""
        failure = self.ended and self.ended.failure
        if not (self.ended and failure):
            return False
        return failure.kind == "memory" or self.ended.exit_code == _EXIT_CODE_OF_SIGKILL

    @property
    def seconds(self) -> float:
        """How long the job has run, as far as the journal shows."""
        if self.ended:
            return self.ended.seconds
        parts = (self, *(child.journal for child in self.children.values()))
        return max((loop.period[1] for part in parts for loop in part.sampled_loops()), default=0)

    def part_of(self, event: Event) -> "Journal":
        """The journal of the process that the event is about."""
        child = self.children.get(event.process)
        return child.journal if child else self

    def loop_of(self, event: LoopEvent) -> LoopRecord | None:
        return self.part_of(event).loops.get((event.process, event.loop))

    def sampled_loops(self) -> list[LoopRecord]:
        """Every run of a loop that has a sample."""
        runs = (run for loop in self.loops.values() for run in (loop.earlier, loop))
        return [run for run in runs if run and run.latest]

    def events(self) -> Iterator[Event]:
        """The fewest events that give this journal again."""
        yield self.started
        yield Versions(self.environment)
        yield from self.timeline()
        yield from filter(None, (self.first_process, self.dropped and Dropped(dict(self.dropped))))
        for child in self.children.values():
            yield from child.events()
        yield from map(Noted, self.notes)
        yield from filter(None, [self.lost_sight, self.unseen_work])
        yield from filter(None, (self.marked, self.peaked, self.soaked, self.log, self.ended))

    def timeline(self) -> Iterator[Event]:
        """The events of this process alone."""
        yield from self.observed
        for loop in self.loops.values():
            yield from loop.events()
        yield from self.explanations

    def _drop_a_child(self) -> None:
        ended = [child for child in self.children.values() if child.ended]
        if len(ended) > _MOST_ENDED_CHILDREN:
            # The newest stay, because their parents may not have said yet how they ended.
            ended.sort(key=lambda child: child.ended.seconds if child.ended else 0)
            started = min(ended[: len(ended) // 2], key=lambda child: child.worth).started
            del self.children[started.process]
            has_room = started.role in self.dropped or len(self.dropped) < _MOST_ROLES
            self.dropped[started.role if has_room else _OTHER_ROLES] += 1

    def _add_exit_code(self, event: Reaped) -> None:
        for child in reversed(self.children.values()):
            if child.started.pid == event.pid:
                if child.ended:
                    child.end(replace(child.ended, exit_code=event.exit_code))
                return

    def _start_loop(self, event: LoopStarted) -> None:
        key, loop = (event.process, event.loop), LoopRecord(event, Series(self._capacity))
        if previous := self.loops.get(key):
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
                loop.has_ended, loop.returned = True, event.returned
            case Routed():
                loop.routed = event
            case Capped():
                loop.capped = event

    def _add_explanation(self, event: Explained) -> None:
        """The stages of an explanation replace each other, as do attempts that found no line."""
        loop = self.loop_of(event)
        if event.seconds is None:
            event = replace(event, seconds=loop.period[1] if loop and loop.latest else 0.0)
        if (
            loop
            and loop.latest
            and event.diagnosis.leaks
            and loop.period[0] <= (event.seconds or 0)
        ):
            loop.traced_to = event.iteration
        last = next((old for old in reversed(self.explanations) if old.loop == event.loop), None)
        if last and not (last.final and last.diagnosis.sites and last.seconds != event.seconds):
            found = detail_of(event.diagnosis)
            # A second attempt may be cut short before it can say why it found nothing.
            has_less = found < detail_of(last.diagnosis) or (last.final and not any(found))
            if has_less and not event.diagnosis.remedies:  # a trial can rule out a holder
                return
            self.explanations.remove(last)
            event = event if last.final else replace(event, seconds=last.seconds)
        self.explanations = [*self.explanations, event][-_MOST_EXPLANATIONS:]


def detail_of(diagnosis: Diagnosis) -> tuple[bool, bool, bool]:
    """How much was found. One that finds less does not replace one that finds more."""
    return bool(diagnosis.sites), bool(diagnosis.retained_by), bool(diagnosis.leaks)
