"""The verdict on one loop, with its tolerance, its explanation and its forecast."""

import dataclasses
import functools
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge.endings import up_to_the_end_of_work, up_to_the_exit
from memwatch.judge.explanations import earlier_cause, explanation_of, latest_explanation
from memwatch.judge.facts import Facts
from memwatch.judge.forecast import with_forecast
from memwatch.judge.nesting import (
    beside,
    is_training,
    iterations_per,
    loop_of_a_size,
    training_epochs,
)
from memwatch.judge.peaks import freed_by_its_call, freed_by_its_epochs
from memwatch.judge.routes import growing_route
from memwatch.judge.thresholds import KIB, LEAST_ALLOWANCE, ORDINARY_GAIN
from memwatch.judge.verdict import decide
from memwatch.model import Cap, Diagnosis, Job, Result, Sample
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.model.processes import ENGINE_TASKS
from memwatch.units import format_duration

_KILLED_RATE, _SERVER_RATE = 64 * KIB, 4 * KIB
"""A killed job and a server were meant to run for longer, so these rates leak at any size.

A healthy `fit` gains a few KiB per epoch, and a healthy worker under 1 KiB per request.
"""


class LoopJudge:
    """Fits the loop's samples once, and can then judge them with any tolerance."""

    def __init__(self, journal: Journal, loop: LoopRecord) -> None:
        self._journal, self.loop = journal, loop
        self._samples = _from_its_start(loop)
        self._fitted: dict[int, Facts] = {}
        self._planned = None if loop.has_ended else loop.started.planned

    def result(self, tolerance: Tolerance, *, is_followed_by_work: bool = False) -> Result:
        journal, loop = self._journal, self.loop
        prefix = functools.partial(self._facts, tolerance=tolerance)
        if loop.unit == "second":
            facts = up_to_the_end_of_work(prefix(self._samples), prefix)
        elif journal.started.source == "job" and (loop.has_ended or journal.ended):
            facts = up_to_the_exit(self._samples, prefix)
        else:
            facts = prefix(self._samples)
        facts = dataclasses.replace(
            facts, is_followed_by_work=is_followed_by_work or facts.is_followed_by_work
        )
        facts = self._with_what_is_freed(facts)
        result = decide(facts)
        if result.verdict in ("leak", "inconclusive", "fragmentation"):
            result = self._explained(result, facts)
        notes = [cap.detail for cap in (loop.capped.caps if loop.capped else ()) if cap.detail]
        if result.verdict == "leak" and len(facts.samples) < len(self._samples):
            end = format_duration(facts.samples[-1].seconds)
            notes.append(f"the growth lasted until the work ended, at {end}")
        result = replace(result, peak_bytes=self._samples[-1].peak, notes=[*result.notes, *notes])
        if journal.started.source == "job":
            result = replace(result, job=self._job(result, tolerance))
        return with_forecast(result, journal.limit, loop.latest.room if loop.latest else None)

    def _facts(self, samples: Sequence[Sample], tolerance: Tolerance) -> Facts:
        journal, started = self._journal, self.loop.started
        if len(samples) not in self._fitted:
            name = journal.started.name
            self._fitted[len(samples)] = Facts.of(name, samples, started.instrument, started.unit)
        facts = self._fitted[len(samples)]
        onset = facts.trends[facts.memory].onset if facts.trends else 0
        rate = tolerance.bytes_per_iteration
        if rate and (sized := loop_of_a_size(journal, self.loop)) is not self.loop:
            rate *= iterations_per(self.loop, sized)
        if started.description == ENGINE_TASKS:  # a size is per second there, as it always was
            rate *= self.loop.pace
        if tolerance.share is not None:
            length = max(self._planned or 1, self._samples[-1].iteration, self.loop.traced_to)
            # Growth that began late has less of the job left in which to add up.
            if 2 * onset > facts.iterations and facts.trends[facts.memory].is_new:
                length = max(1, length - onset)
            rate = allowance(tolerance, self._samples, journal.started.age) / length
            if journal.was_killed:
                rate = min(rate, max(_KILLED_RATE, LEAST_ALLOWANCE / length))
            if started.unit == "request":
                rate = min(rate, max(_SERVER_RATE, LEAST_ALLOWANCE / length))
        is_share, caps = tolerance.share is not None, _filling_after(onset, journal, self.loop)
        return dataclasses.replace(facts, tolerance=rate, is_share=is_share, known_caps=caps)

    def _with_what_is_freed(self, facts: Facts) -> Facts:
        journal, loop = self._journal, self.loop
        if not (facts.trends and (facts.leaking or facts.unsettled)):
            return facts
        allowed = max(ORDINARY_GAIN, facts.tolerance * facts.iterations)
        in_children = "child_memory" in facts.leaking
        freed = freed_by_its_epochs(journal, loop, allowed, with_children=in_children)
        freed = freed or freed_by_its_call(loop, latest_explanation(journal, loop))
        return dataclasses.replace(facts, freed=freed)

    def _explained(self, result: Result, facts: Facts) -> Result:
        journal, loop = self._journal, self.loop
        diagnosis = explanation_of(journal, loop, result)
        leaks = diagnosis.leaks if diagnosis else []
        # In a first epoch, `Dataset.cache` and a shuffle buffer grow just as a native leak does.
        if loop.latest and loop.latest.warming and not any(c.holder or c.known for c in leaks[:1]):
            return decide(dataclasses.replace(facts, is_first_epoch=True))
        if diagnosis is None:
            return replace(result, notes=[*result.notes, *earlier_cause(journal, loop)])
        least = result.tolerance / 10 if facts.is_share else 0
        return replace(result, diagnosis=_without_minor_causes(diagnosis, least))

    def _job(self, result: Result, tolerance: Tolerance) -> Job:
        loop = self.loop
        steps = loop.latest.steps if loop.latest else None
        routes = loop.routed.routes if loop.routed and result.verdict == "leak" else []
        return Job(
            loop=loop.started.description + self._epochs_done(),
            planned=self._planned,
            first=loop.started.first,
            bytes_per_step=result.bytes_per_iteration * result.iterations / steps
            if steps
            else None,
            tolerance_share=tolerance.share,
            route=growing_route(routes, result.bytes_per_iteration, result.diagnosis),
        )

    def _epochs_done(self) -> str:
        """Only a trainer tells of the end of its last epoch, and only it has a plan."""
        epochs = training_epochs(self._journal, self.loop) if is_training(self.loop) else None
        if not (epochs and epochs.started.planned):
            return ""
        first, planned = epochs.started.first, epochs.started.planned
        current = min(planned, epochs.series.last.iteration + (not epochs.has_ended))
        return f", in epoch {first + current:,} of {first + planned:,}"


def judge_loop(journal: Journal, loop: LoopRecord, tolerance: Tolerance) -> Result:
    return LoopJudge(journal, loop).result(tolerance)


def allowance(tolerance: Tolerance, samples: Sequence[Sample], age: float = 0) -> float:
    """The bytes that the whole job may gain, as a share of the process after its warm-up.

    If the job had run for `age` seconds before, the samples get only their part of that.
    """
    whole = (tolerance.share or 0) * samples[min(1, len(samples) - 1)].resident
    watched = samples[-1].seconds - samples[0].seconds
    part = whole * watched / (watched + age) if age else whole
    return min(whole, max(part, LEAST_ALLOWANCE))


def _without_minor_causes(diagnosis: Diagnosis, least: float) -> Diagnosis:
    """Every `fit` keeps a history, which is not worth listing beside a leak."""
    first, others = diagnosis.leaks[:1], diagnosis.leaks[1:]
    kept = [leak for leak in others if not 0 < leak.bytes_per_iteration < least]
    return replace(diagnosis, leaks=first + kept)


def _from_its_start(loop: LoopRecord) -> list[Sample]:
    """The samples, with times that start at 0 and with the change in RSS since the one before."""
    samples = loop.series.samples()
    start = samples[0].seconds
    return [
        replace(sample, seconds=round(sample.seconds - start, 6), rss_delta=sample.rss - before.rss)
        for sample, before in zip(samples, [samples[0], *samples], strict=False)
    ]


def _filling_after(onset: int, journal: Journal, loop: LoopRecord) -> list[Cap]:
    """A container that was full before a stretch began explains nothing in it."""
    searched = next((each for each in (loop, *beside(journal, loop)) if each.capped), None)
    if not (searched and searched.capped):
        return []
    ratio = 1 if searched is loop else iterations_per(loop, searched)
    waited = onset * ratio - searched.capped.iteration
    return [
        replace(cap, items_per_iteration=ratio * cap.items_per_iteration)
        for cap in searched.capped.caps
        if cap.items_per_iteration > 0 and cap.items + waited * cap.items_per_iteration <= cap.limit
    ]


def part_of(tolerance: Tolerance, share: float) -> Tolerance:
    return Tolerance(
        share * tolerance.bytes_per_iteration, tolerance.share and share * tolerance.share
    )
