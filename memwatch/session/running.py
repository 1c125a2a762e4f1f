"""A job's running processes, from what is already known. Nothing is judged here."""

from collections.abc import Iterator, Mapping

from memwatch.model.journal import Journal, LoopKey
from memwatch.model.processes import MAIN
from memwatch.model.status import RunningProcess, without_children
from memwatch.session.alerts import Finding


def running_processes(
    journal: Journal, findings: Mapping[LoopKey, Finding]
) -> Iterator[RunningProcess]:
    """Those that have a sample."""
    children = ((n, c.started, c.journal) for n, c in journal.children.items() if not c.ended)
    for number, started, part in [(0, journal.first_process, journal), *children]:
        samples = [loop.latest.sample for loop in part.loops.values() if loop.latest]
        samples += [event.sample for event in part.observed]
        if not samples:
            continue
        sample = max(samples, key=lambda sample: sample.seconds)
        own = [(loop, findings[key]) for key, loop in part.loops.items() if key in findings]
        own.sort(key=lambda pair: -(pair[1].result.bytes_per_hour or 0))
        yield RunningProcess(
            number=number,
            role=started.role if started else MAIN,
            pid=started.pid if started else None,
            # From outside, the first process stands for the whole job.
            sample=without_children(sample) if started else sample,
            growth=next((finding.result for loop, finding in own if not loop.has_ended), None),
            leak=next((finding.result for _, finding in own if finding.is_leak), None),
        )
