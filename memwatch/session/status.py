"""The verdict so far on a recording, and whether its job still runs."""

from pathlib import Path

from msgspec.structs import replace

from memwatch import clock
from memwatch.errors import MemwatchError
from memwatch.judge.conclusion import conclude
from memwatch.model import Failure, Sample
from memwatch.model.events import Ended
from memwatch.model.journal import Journal
from memwatch.model.status import JobStatus, without_children
from memwatch.session.recording import is_recording, read_recording
from memwatch.session.recording_lock import is_locked

_EXIT_CODE_OF_SIGKILL = 137
_KILLED = Failure("crash", "its recording stops without an end, so it or its watcher was killed")
_LONGEST_SILENCE = 15 * 60
"""Where files cannot be locked, a job counts as running if it has written this recently."""


def read_status(path: Path) -> list[JobStatus]:
    """One for each job in the recording."""
    try:
        # The lock is asked first. A job that ends right after that has written its end by then.
        has_watcher, quiet = is_locked(path), max(0.0, clock.calendar() - path.stat().st_mtime)
    except OSError as error:
        raise MemwatchError(f"cannot read {path}: {error.strerror}; check the path") from None
    if not is_recording(path):
        raise MemwatchError(
            f"{path} is not a recording; give the file of `memwatch watch --record`, "
            "or open a saved run with `memwatch report`"
        )
    return [_status(journal, quiet, has_watcher) for journal in read_recording(path)]


def _status(journal: Journal, quiet: float, has_watcher: bool | None) -> JobStatus:
    is_running = has_watcher
    if has_watcher is None:
        is_running = quiet < _LONGEST_SILENCE and not journal.ended
    if not (is_running or journal.ended):
        journal.add(Ended(journal.seconds, _EXIT_CODE_OF_SIGKILL, _KILLED))
    result = conclude(journal, journal.started.options)
    parts = {journal.first_process.pid if journal.first_process else 0: journal}
    parts |= {c.started.pid: c.journal for c in journal.children.values() if not c.ended}
    return JobStatus(
        state="running" if is_running else "killed" if journal.was_killed else "ended",
        # The judge cannot know whether the job still runs, and says so in a note.
        result=replace(result, notes=[note for note in result.notes if "has no end" not in note]),
        environment=journal.environment,
        quiet_seconds=quiet,
        samples={
            pid: _samples(part, lists_children=bool(journal.first_process))
            for pid, part in parts.items()
        },
    )


def _samples(journal: Journal, *, lists_children: bool) -> list[Sample]:
    samples = [sample for loop in journal.sampled_loops() for sample in loop.series.samples()]
    samples.sort(key=lambda sample: sample.seconds)
    return list(map(without_children, samples)) if lists_children else samples
