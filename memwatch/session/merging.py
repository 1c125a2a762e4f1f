"""One job from the recordings of its hosts.

Each recording is judged alone, and only its result is kept. So the time grows with their number,
and no clock of one host is compared with that of another to get a verdict.
"""

import copy
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.gate.shards import merged_environment
from memwatch.judge.conclusion import conclude
from memwatch.judge.curves import total_peak
from memwatch.judge.whole_job import entry_of, saying_that_it_failed, severity, with_unseen_part
from memwatch.model import Environment, Job, ProcessResult, Result, Run
from memwatch.model.events import ProcessStarted
from memwatch.model.journal import Journal
from memwatch.model.processes import MAIN
from memwatch.reports.text import listed, spans
from memwatch.session.recording import is_recording, read_recording
from memwatch.units import counted, format_duration

_CLOCK_SLACK_SECONDS = 30.0
"""The nodes of one job start, or else end, within this of each other."""


@dataclass
class _Part:
    """What is kept of one recording."""

    where: str
    result: Result
    order: tuple[object, ...]
    environment: Environment
    ranks: set[int]
    size: int
    """How many ranks the whole job has, as far as this recording knows."""
    period: tuple[float, float] | None
    peak: int
    has_ended: bool


def recordings_among(paths: Sequence[Path]) -> list[Path]:
    """Empty if they are saved runs. A folder stands for the recordings in it."""
    files: list[Path] = []
    for path in paths:
        found = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
        if not found:
            raise MemwatchError(f"{path} has no recording; give the folder of `watch --record-dir`")
        files += found
    if not any(file.suffix == ".jsonl" or is_recording(file) for file in files):
        return []
    for file in files:
        if file.suffix == ".json" and file.exists() and not is_recording(file):
            raise MemwatchError(
                f"{file} is not a recording; merge recordings or saved runs, not both"
            )
    if len({file.resolve() for file in files}) < len(files):
        raise MemwatchError("a recording is given twice; give each once")
    return files


def merge_recordings(paths: Sequence[Path], exclude: Sequence[str] = ()) -> Run:
    parts: list[_Part] = []
    worst, unread = None, []
    for path in paths:
        try:
            journals = read_recording(path)
            if not journals:
                raise MemwatchError(f"{path} is empty; check that its host could write to it")
        except MemwatchError as error:
            unread.append(str(error))
            continue
        for journal in journals:
            parts.append(part := _judged(journal, path, exclude))
            if worst is None or part.order < worst.order:
                worst = copy.copy(part)
            part.result = replace(part.result, samples=[], fit=[])
    if worst is None:
        raise MemwatchError(unread[0])
    return Run(
        environment=merged_environment([worst.environment, *(p.environment for p in parts)]),
        results=[_one_job(worst.result, parts, unread)],
    )


def _judged(journal: Journal, path: Path, exclude: Sequence[str]) -> _Part:
    started = journal.started = replace(
        journal.started, exclude=(*journal.started.exclude, *exclude)
    )
    for child in journal.children.values():
        child.journal.started = started
    result, host = conclude(journal, started.options), started.identity.host
    members = [
        *filter(None, [journal.first_process]),
        *(c.started for c in journal.children.values()),
    ]
    if not members:  # it was watched from outside, or from within its own process
        rank = started.identity.rank
        name = path.stem if rank is None else f"rank {rank}"
        members = [
            ProcessStarted(
                0, MAIN, has_agent=result.is_measured, identity=replace(started.identity, name=name)
            )
        ]
        result = replace(result, processes=[entry_of(journal, members[0], result, True)])
    # A launcher's own rank counts nodes, and an elastic job may change its size.
    ranked = [member.identity for member in members if member.identity.ranks]
    size = (ranked[-1].ranks or 0) if ranked else 0
    counts = any(not (process.excluded or process.daemon) for process in result.processes)
    return _Part(
        where=f"{host} ({path.name})" if host else path.name,
        result=result,
        order=(not (counts or result.verdict == "leak"), *severity(result)),
        environment=journal.environment,
        ranks={each.rank or 0 for each in ranked if each.ranks == size},
        size=size,
        period=(started.calendar, started.calendar + journal.seconds) if started.calendar else None,
        peak=total_peak(journal),
        has_ended=journal.ended is not None,
    )


def _one_job(worst: Result, parts: Sequence[_Part], unread: Sequence[str]) -> Result:
    results = [part.result for part in parts]
    processes = [process for result in results for process in result.processes]
    names = Counter(result.name for result in results)
    # Each recording says that it has no end, or that a pattern matches none of its own processes.
    everywhere = set.intersection(*(set(result.notes) for result in results))
    notes = [n for n in worst.notes if "has no end" not in n]
    notes = [n for n in notes if n in everywhere or not n.startswith("--exclude")]
    gaps = list(_gaps(parts, unread))
    failed = [part for part in parts if part.result.failure]
    failure = worst.failure or next((part.result.failure for part in failed), None)
    result = replace(
        worst,
        name=names.most_common(1)[0][0],
        processes=sorted(processes, key=_by_rank),
        seconds=max(result.seconds for result in results),
        failure=failure,
        notes=[*notes, *(note for _, note in gaps), *_remarks(parts, failed)],
        job=replace(
            worst.job or Job(loop="none was found"),
            total_peak_bytes=sum(part.peak for part in parts) or None,
            exit_code=next(filter(None, (r.job and r.job.exit_code for r in results)), 0),
        ),
    )
    if failure and not worst.failure:
        result = saying_that_it_failed(result)
    return with_unseen_part(result, gaps[0][0]) if gaps else result


def _gaps(parts: Sequence[_Part], unread: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What is missing of the job: in a few words, and as a note."""
    size = max(part.size for part in parts)
    seen = {rank for part in parts if part.size == size for rank in part.ranks}
    if missing := [rank for rank in range(min(size, 1 << 20)) if rank not in seen]:
        ranks = f"rank{'s' * (len(missing) > 1)} {spans(missing)}"
        yield (
            f"{ranks} of {size:,} {'are' if missing[1:] else 'is'} missing",
            f"no recording has {ranks}; give the recording of every node",
        )
    if unread:
        count = counted(len(unread), "recording")
        yield f"{count} could not be read", f"{count} could not be read: {unread[0]}"
    if cut := [part.where for part in parts if not part.has_ended]:
        yield (
            f"{counted(len(cut), 'recording')} {'have' if cut[1:] else 'has'} no end",
            f"the recording of {listed(cut)} is cut short: its host died, or it still runs; "
            "it is judged up to its last sample",
        )


def _remarks(parts: Sequence[_Part], failed: Sequence[_Part]) -> Iterator[str]:
    if failed:
        yield f"the job did not end normally on {listed([part.where for part in failed])}"
    counts = Counter((part.size, rank) for part in parts for rank in part.ranks)
    if twice := sorted({rank for (_, rank), count in counts.items() if count > 1}):
        yield (
            f"more than one recording has rank {spans(twice)}; "
            "unless a node was replaced, give each run of the job a folder of its own"
        )
    periods = {part.where: part.period for part in parts if part.period}
    if not periods:
        return
    start, end = map(statistics.median_low, zip(*periods.values(), strict=True))
    offsets = {
        where: min(abs(began - start), abs(ended - end))
        for where, (began, ended) in periods.items()
    }
    if apart := [where for where, offset in offsets.items() if offset > _CLOCK_SLACK_SECONDS]:
        yield (
            f"the clock of {listed(apart)} is up to {format_duration(max(offsets.values()))} off "
            "the others, or it is from another run; each host's times count from its own start"
        )


def _by_rank(process: ProcessResult) -> tuple[bool, int]:
    return process.rank is None, process.rank or 0
