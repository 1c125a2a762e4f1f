"""A job's processes in words. Those with the same role, verdict and cause share one row."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from memwatch.model import SIGNALS, WORST_FIRST, ProcessResult
from memwatch.model.processes import MAIN, WORKER
from memwatch.reports.text import Row
from memwatch.units import counted, format_size

_MOST_ROWS, _MOST_PIDS = 10, 4
_SAME_RATE_FACTOR = 1.5
"""A leak that was not traced is listed with a traced one whose rate is this close."""
_SIGNAL_NAMES = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}


def process_rows(processes: Sequence[ProcessResult]) -> Iterator[Row]:
    if len(processes) < 2:
        return
    groups = sorted(_groups(processes), key=lambda group: _order(group[0]))
    for index, group in enumerate(groups[:_MOST_ROWS]):
        facts = "; ".join(filter(None, (_finding(group), _endings(group))))
        yield Row(
            "" if index else "processes",
            f"{_verdict(group[0])}: {_who(group)}{facts and ', '}{facts}",
        )
    if rest := sum(map(len, groups[_MOST_ROWS:])):
        yield Row("", f"and {counted(rest, 'more process')}; see --json")


def _groups(processes: Sequence[ProcessResult]) -> list[list[ProcessResult]]:
    groups: list[list[ProcessResult]] = []
    for process in sorted(processes, key=lambda process: not _cause(process)):
        if group := next((group for group in groups if _belongs(process, group[0])), None):
            group.append(process)
        else:
            groups.append([process])
    return groups


def _belongs(process: ProcessResult, first: ProcessResult) -> bool:
    def kind(each: ProcessResult) -> tuple[object, ...]:
        return each.role, _verdict(each), each.watched_from

    if kind(process) != kind(first) or process.verdict != "leak":
        return kind(process) == kind(first)
    rates = sorted((process.bytes_per_iteration, first.bytes_per_iteration))
    is_alike = _cause(process) == _cause(first) if _cause(process) else True
    is_as_fast = bool(_cause(process)) or rates[1] <= _SAME_RATE_FACTOR * rates[0]
    return (process.unit, process.signal) == (first.unit, first.signal) and is_alike and is_as_fast


def _verdict(process: ProcessResult) -> str:
    return "too short to judge" if process.too_short else process.verdict


def _order(process: ProcessResult) -> tuple[bool, int]:
    return process.too_short, WORST_FIRST.index(process.verdict)


def _who(group: list[ProcessResult]) -> str:
    first, count = group[0], len(group)
    pids = ", ".join(str(pid) for pid in sorted(process.pid for process in group)[:_MOST_PIDS])
    pids += ", ..." if count > _MOST_PIDS else ""
    if first.role == WORKER:
        name = counted(count, "worker")
    elif first.role == MAIN:
        name = "the first process"
    else:
        name = first.role if count == 1 else f"{count:,} processes of {first.role}"
    outside = ", seen from outside" if first.watched_from == "outside" else ""
    return f"{name} (pid {pids}{outside})"


def _finding(group: list[ProcessResult]) -> str:
    first, each = group[0], "each " if len(group) > 1 else ""
    if first.verdict == "clean" or first.too_short:
        return ""
    if first.verdict != "leak" or not SIGNALS[first.signal].is_memory:
        example = f"in {first.pid}: " if each else ""
        return ", ".join(filter(None, (f"{example}{first.summary}", _cause(first))))
    rate = statistics.median(process.bytes_per_iteration for process in group)
    traced = sum(bool(_cause(process)) for process in group)
    cause = _cause(first) + (f" (traced in {traced})" if 0 < traced < len(group) else "")
    return ", ".join(filter(None, (f"{each}{format_size(rate)} per {first.unit}", cause)))


def _cause(process: ProcessResult) -> str:
    if not (process.diagnosis and process.diagnosis.leaks):
        return ""
    leak = process.diagnosis.leaks[0]
    places = [f"{site.file}:{site.line}" for site in leak.sites[:1]]
    holders = [f"held by {leak.holder.expression}"] if leak.holder else []
    return ", ".join(places + holders)


def _endings(group: list[ProcessResult]) -> str:
    endings = Counter(filter(None, map(_ending, group)))
    if len(group) == 1:
        return ", ".join(endings)
    return ", ".join(f"{count:,} {ending}" for ending, count in endings.items())


def _ending(process: ProcessResult) -> str:
    code = process.exit_code or 0
    if process.ending == "killed":
        return f"killed by {_SIGNAL_NAMES.get(-code, f'signal {-code}')}"
    if process.ending == "failed":
        return f"failed with code {code}"
    return "recycled" if process.ending == "recycled" else ""
