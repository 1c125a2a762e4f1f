"""A job's processes in words. Those with the same role, verdict and cause share one row."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from memwatch.model import SIGNALS, WORST_FIRST, ProcessResult
from memwatch.model.processes import MAIN, WORKER
from memwatch.reports.peers import peer_rows
from memwatch.reports.text import Row, listed, spans
from memwatch.units import counted, format_size

_MOST_ROWS, _MOST_PIDS = 10, 4
_SAME_RATE_FACTOR = 1.5
"""A leak that was not traced is listed with a traced one whose rate is this close."""
_SIGNAL_NAMES = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}


def process_rows(processes: Sequence[ProcessResult]) -> Iterator[Row]:
    if len(processes) < 2 and not any(process.excluded for process in processes):
        return
    own = [p for p in processes if not (p.excluded or (p.daemon and p.verdict != "leak"))]
    groups = sorted(_groups(own), key=lambda group: _order(group[0]))
    for index, group in enumerate(groups[:_MOST_ROWS]):
        facts = "; ".join(filter(None, (_finding(group), _endings(group))))
        yield Row(
            "" if index else "processes",
            f"{_verdict(group[0])}: {_who(group)}{facts and ', '}{facts}",
        )
    if rest := sum(map(len, groups[_MOST_ROWS:])):
        yield Row("", f"and {counted(rest, 'more process')}; see --json")
    yield from peer_rows(processes)
    yield from _engine_rows([process for process in processes if not process.excluded])
    excluded = sorted((process for process in processes if process.excluded), key=_order)
    if excluded:
        names = Counter(f"{p.name or p.role} ({_verdict(p)})" for p in excluded)
        yield Row("excluded", listed([_times(count, name) for name, count in names.items()]))


def _engine_rows(processes: Sequence[ProcessResult]) -> Iterator[Row]:
    """What is the engine's own, and has not decided the verdict."""
    gains: dict[str, list[int]] = defaultdict(list)
    for process in processes:
        if process.daemon and process.verdict != "leak":
            curve = process.curve[1:]
            gains[process.name or process.role].append(
                curve[-1].live - curve[0].live if curve else 0
            )
    texts = [
        _times(len(own), name) + (f" {format_size(max(own), signed=True)}" * (max(own) >= 1 << 20))
        for name, own in sorted(gains.items(), key=lambda pair: -max(pair[1]))
    ]
    if texts:
        yield Row("daemons", f"{listed(texts)}; not part of the verdict")
    if logs := [process.engine_log_bytes for process in processes if process.engine_log_bytes]:
        where = "each of " * (len(logs) > 1) + counted(len(logs), "process")
        yield Row("engine logs", f"up to {format_size(max(logs))} in {where}; capped, and left out")


def _times(count: int, name: str) -> str:
    return name if count == 1 else f"{count:,} x {name}"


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
        # Named processes with the same line and holder share a row, whatever their role.
        has_cause = each.name and each.verdict == "leak" and _cause(process)
        return "" if has_cause else each.role, bool(each.name), _verdict(each), each.watched_from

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
    if first.name:
        return _named(group)
    if first.role == WORKER:
        name = counted(count, "worker")
    elif first.role == MAIN:
        name = "the first process"
    else:
        name = first.role if count == 1 else f"{count:,} processes of {first.role}"
    outside = ", seen from outside" if first.watched_from == "outside" else ""
    return f"{name} (pid {pids}{outside})"


def _named(group: list[ProcessResult]) -> str:
    first, hosts = group[0], {process.host for process in group}
    outside = ", seen from outside" if first.watched_from == "outside" else ""
    if len(group) == 1:
        return f"{first.label} (pid {first.pid}{outside})"
    where = f" on {counted(len(hosts), 'host')}" if len(hosts) > 1 else f" on {first.host}"
    ranks = [
        p.rank for p in group if p.rank is not None and (p.name or "").endswith(f"rank {p.rank}")
    ]
    if len(ranks) == len(group) and len(set(ranks)) > 1:
        is_rank = first.name == f"rank {first.rank}"
        name = f"ranks {spans(ranks)}"
        name = name if is_rank else f"{len(group):,} x {first.role} of {name}"
    else:
        names = Counter(process.name or process.role for process in group)
        name = listed([_times(count, name) for name, count in sorted(names.items())])
    return name + (where if first.label != first.name else "") + outside


def _finding(group: list[ProcessResult]) -> str:
    first, each = group[0], "each " if len(group) > 1 else ""
    if first.verdict == "clean" or first.too_short:
        return ""
    if first.verdict != "leak" or not SIGNALS[first.signal].is_memory:
        example = f"in {first.name or first.pid}: " if each else ""
        return ", ".join(filter(None, (f"{example}{first.summary}", _cause(first))))
    rate = statistics.median(process.bytes_per_iteration for process in group)
    traced = sum(bool(_cause(process)) for process in group)
    cause = _cause(first) + (f" (traced in {traced})" if 0 < traced < len(group) else "")
    task = f"in the task {first.route}" if first.route and first.unit == "task" else ""
    return ", ".join(filter(None, (f"{each}{format_size(rate)} per {first.unit}", task, cause)))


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
