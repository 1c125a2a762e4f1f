"""memwatch status"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memwatch import clock
from memwatch.cli import outputs
from memwatch.cli.parameters import PATH

if TYPE_CHECKING:
    from rich.console import Console

    from memwatch.model.status import JobStatus

_REFRESH_SECONDS, _PIPE_REFRESH_SECONDS = 1.0, 5.0
_JUDGING_SHARE = 0.1
"""Following takes at most this share of a core, since it often runs beside the job."""


@click.command("status")
@click.argument("recordings", type=PATH, nargs=-1, required=True, metavar="RECORDING...")
@click.option("--follow", is_flag=True, help="Keep a table of the processes up to date.")
@outputs.json_option
@outputs.verbose_option
def status_command(
    recordings: tuple[Path, ...], follow: bool, json_file: Path | None, verbose: bool
) -> int:
    """Give the verdict so far on watched jobs, and say whether they still run.

    Each RECORDING is the file of `memwatch watch --record`. The exit codes are those of `run`,
    and a job that was killed without a leak gives 3.
    """
    from memwatch.model import Run
    from memwatch.reports.status import print_status
    from memwatch.reports.terminal import make_console
    from memwatch.session.opening import with_distinct_names
    from memwatch.session.status import read_status

    def read() -> "list[JobStatus]":
        return [status for path in recordings for status in read_status(path)]

    delivery = outputs.Outputs(json_file, verbose=verbose, inputs=recordings)
    console = make_console()
    statuses = _follow(read, console) if follow else read()
    print_status(statuses, console, brief=False)
    results = with_distinct_names([status.result for status in statuses])
    return delivery.deliver(Run(environment=statuses[0].environment, results=results), quiet=True)


def _follow(read: "Callable[[], list[JobStatus]]", console: "Console") -> "list[JobStatus]":
    """Until no job runs. A terminal gets one table that changes, and a pipe one after another."""
    from rich.live import Live
    from rich.text import Text

    from memwatch.reports.status import print_status

    least = _REFRESH_SECONDS if console.is_terminal else _PIPE_REFRESH_SECONDS
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            started = clock.thread_seconds()
            statuses = read()
            if all(status.state != "running" for status in statuses):
                return statuses
            if console.is_terminal:
                live.update(Text.from_ansi(_rendered(statuses)), refresh=True)
            else:
                print_status(statuses, console, brief=True)
                console.print()
            clock.sleep(max(least, (clock.thread_seconds() - started) / _JUDGING_SHARE))


def _rendered(statuses: "list[JobStatus]") -> str:
    from memwatch.reports.status import print_status
    from memwatch.reports.terminal import make_console

    # The screen's own console would put the live table into what is captured.
    console = make_console()
    with console.capture() as capture:
        print_status(statuses, console, brief=True)
    return capture.get()
