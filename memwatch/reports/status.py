"""Watched jobs as they stand now, with a row for each process."""

import bisect
from collections.abc import Iterator, Sequence

from rich.console import Console

from memwatch.model import SIGNALS, WORST_FIRST, Diagnosis, ProcessResult, Sample
from memwatch.model.status import JobStatus
from memwatch.reports import terminal, wording
from memwatch.reports.text import Row, one_line, sparkline
from memwatch.units import format_duration, format_size

_CURVE_LENGTH = 24
_QUIET_SHARE = 0.02
"""A curve that moves by less than this share of the process does not fill its height."""
_MOST_ROWS = 32
_LONGEST_NAME = 30


def print_status(statuses: Sequence[JobStatus], console: Console, *, brief: bool) -> None:
    """`brief` leaves out the details of each verdict, so that a live table fits the screen."""
    for index, status in enumerate(statuses):
        if index:
            console.print()
        result = status.result
        console.print(terminal.headline(result))
        details = wording.detail_rows(result)
        rows = [row for row in details if row.label == "forecast"] if brief else details
        terminal.print_rows([_state_row(status), *rows], console)
        _print_processes(status, console)


def _state_row(status: JobStatus) -> Row:
    length, ago = map(format_duration, (status.result.seconds, status.quiet_seconds))
    if status.state == "running":
        return Row("running", f"for {length}; it last reported {ago} ago")
    code = status.result.job.exit_code if status.result.job else None
    how = f", with exit code {code}" if status.state == "ended" and code is not None else ""
    return Row(status.state, f"{ago} ago, after {length}{how}")


def _print_processes(status: JobStatus, console: Console) -> None:
    table = terminal.plain_table(
        "process", "verdict", "live", "resident", "rate", "curve", "line", right=(2, 3, 4)
    )
    for column in table.columns[:-1]:
        column.no_wrap = True
    rows = list(_process_rows(status))
    for row in rows[:_MOST_ROWS]:
        table.add_row(*row)
    if rows:
        console.print()
        terminal.print_table(console, table, indent=2)
    if rows[_MOST_ROWS:]:
        console.print(f"  and {len(rows) - _MOST_ROWS:,} more, whose verdicts are no worse")


def _process_rows(status: JobStatus) -> Iterator[list[str]]:
    result = status.result
    running = [process for process in result.processes if process.ending is None]
    for process in sorted(running, key=lambda p: (p.too_short, WORST_FIRST.index(p.verdict))):
        if samples := status.samples.get(process.pid):
            name = f"{one_line(process.name or process.role, _LONGEST_NAME)} {process.pid}"
            verdict = "too short" if process.too_short else process.verdict
            yield _row(name, verdict, _rate(process), samples, process.diagnosis)
    if not result.processes and (samples := status.samples.get(0)):
        rate = f"{wording.growth_label(result)} {result.per_unit}" if result.growth else ""
        yield _row("main", result.verdict, rate, samples, result.diagnosis)


def _rate(process: ProcessResult) -> str:
    if process.verdict != "leak":
        return ""
    if not SIGNALS[process.signal].is_memory:
        return SIGNALS[process.signal].label
    return f"{format_size(process.bytes_per_iteration)} per {process.unit}"


def _row(
    name: str, verdict: str, rate: str, samples: list[Sample], diagnosis: Diagnosis | None
) -> list[str]:
    last = samples[-1]
    live = format_size(last.live) if last.heap else ""
    line = one_line(wording.place(diagnosis.sites[0])) if diagnosis and diagnosis.sites else ""
    return [name, verdict, live, format_size(last.resident), rate, _curve(samples), line]


def _curve(samples: list[Sample]) -> str:
    """At even steps of time, since the samples are not."""
    times = [sample.seconds for sample in samples]
    steps = (step / (_CURVE_LENGTH - 1) for step in range(_CURVE_LENGTH))
    marks = (bisect.bisect(times, times[0] + step * (times[-1] - times[0])) - 1 for step in steps)
    least = max(1, _QUIET_SHARE * samples[-1].resident)
    return sparkline([samples[mark].live for mark in marks], least)
