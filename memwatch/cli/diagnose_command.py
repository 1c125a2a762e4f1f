"""memwatch diagnose"""

import contextlib
import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import PATH, SIZE, UNIT
from memwatch.errors import MemwatchError
from memwatch.version import __version__


@click.command("diagnose")
@click.argument("log", type=PATH)
@outputs.limit_option
@click.option(
    "--tolerance", type=SIZE, default=0, help="Accept this much per sample or allocation."
)
@click.option("--column", metavar="NAME", help="The CSV column that holds the memory.")
@click.option("--unit", type=UNIT, help="That column's unit, such as MiB, where it states none.")
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def diagnose_command(
    log: Path,
    limit: float | None,
    tolerance: float,
    column: str | None,
    unit: float | None,
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
) -> int:
    """Judge an allocation log or a memory curve that you already have.

    LOG is a TensorFlow or TensorFlow.NET memory log, an mprof file, or CSV of time and memory.
    It may be gzipped, and - reads standard input.
    """
    from memwatch.judge.conclusion import conclude
    from memwatch.model import Environment, Run
    from memwatch.model.events import Limit, Started
    from memwatch.model.options import Options
    from memwatch.probes.limits import memory_limit
    from memwatch.sources.logs.reader import LogReader

    delivery = outputs.Outputs(json_file, report, verbose=verbose, inputs=(log,))
    options = Options().updated(tolerance=tolerance)
    ceiling = (memory_limit(), "this machine's memory") if limit is None else (limit, "the limit")
    environment = Environment(python=platform.python_version(), memwatch=__version__)
    with _opened(log) as (stream, name), _progress(log) as on_read:
        started = Started.of("log", name, options, environment, Limit(*ceiling))
        journals = LogReader(stream, started, column=column, unit=unit, on_read=on_read).journals()
    results = [conclude(journal, options) for journal in journals]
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
