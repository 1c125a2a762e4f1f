"""memwatch diagnose"""

import contextlib
import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import PATH, SIZE
from memwatch.errors import MemwatchError
from memwatch.units import parse_size_unit
from memwatch.version import __version__


@click.command("diagnose")
@click.argument("log", type=PATH)
@outputs.limit_option
@click.option(
    "--tolerance", type=SIZE, default=0, help="Accept this much per sample, epoch or allocation."
)
@click.option("--column", metavar="NAME", help="The column or metric that holds the memory.")
@click.option("--unit", help="That column's unit, such as MiB or %, where it states none.")
@click.option("--time-column", metavar="NAME", help="The column that holds the time or the step.")
@click.option(
    "--by",
    metavar="NAME",
    multiple=True,
    help="The column that tells series apart, such as a pod or a rank, or `none`. Repeatable.",
)
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def diagnose_command(
    log: Path,
    limit: float | None,
    tolerance: float,
    column: str | None,
    unit: str | None,
    time_column: str | None,
    by: tuple[str, ...],
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
) -> int:
    """Judge an allocation log or a memory curve that you already have.

    LOG is a TensorFlow or TensorFlow.NET memory log, an mprof file, CSV of time and memory,
    the JSON of a Prometheus range query, or a training log with memory figures.
    It may be gzipped, and - reads standard input.
    """
    from memwatch.model import Environment, Run
    from memwatch.model.events import Limit, Started
    from memwatch.model.options import Options
    from memwatch.probes.limits import memory_limit
    from memwatch.session.log_diagnosis import diagnose_log
    from memwatch.sources.logs.curves import Choices
    from memwatch.sources.logs.reader import LogReader

    try:
        size = None if unit in (None, "%") else parse_size_unit(unit or "")
    except MemwatchError as error:
        raise MemwatchError(f"--unit: {error}") from None
    delivery = outputs.Outputs(json_file, report, verbose=verbose, inputs=(log,))
    options = Options().updated(tolerance=tolerance)
    ceiling = (memory_limit(), "this machine's memory") if limit is None else (limit, "the limit")
    environment = Environment(python=platform.python_version(), memwatch=__version__)
    with _opened(log) as (stream, name), _progress(log) as on_read:
        started = Started.of("log", name, options, environment, Limit(*ceiling))
        choices = Choices(column, size, time_column, by, limit, is_percentage=unit == "%")
        results = diagnose_log(LogReader(stream, started, choices, on_read), options)
    return delivery.deliver(Run(environment=environment, results=results))


@contextlib.contextmanager
def _opened(log: Path) -> Iterator[tuple[BinaryIO, str]]:
    if str(log) == "-":
        yield sys.stdin.buffer, "standard input"
        return
    try:
        stream = log.open("rb")
    except OSError as error:
        raise MemwatchError(f"cannot read {log}: {error.strerror}; check the path") from None
    with stream:
        yield stream, str(log)


@contextlib.contextmanager
def _progress(log: Path) -> Iterator[Callable[[int], None]]:
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from memwatch.reports.terminal import make_console

    console = make_console(stderr=True)
    columns = ("reading", BarColumn(), DownloadColumn(binary_units=True), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task = progress.add_task("", total=log.stat().st_size if log.is_file() else None)
    with progress if console.is_terminal else contextlib.nullcontext():
        yield lambda size: progress.advance(task, size)
