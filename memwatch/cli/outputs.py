"""The files that the commands write when asked, and what they print."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from memwatch.cli.parameters import PATH, SECONDS, SHARE, SIZE, TOLERANCE
from memwatch.errors import MemwatchError
from memwatch.files import check_writable
from memwatch.reports.formats import RUN_FILE
from memwatch.reports.text import one_line

if TYPE_CHECKING:
    from memwatch.model import Run

Command = TypeVar("Command", bound=Callable[..., int])

json_option = click.option(
    "--json", "json_file", type=PATH, metavar="FILE", help="Save the results."
)
report_option = click.option(
    "--report", type=PATH, metavar="DIR", help="Write the report in every format, with charts."
)
save_baseline_option = click.option(
    "--save-baseline", type=PATH, metavar="FILE", help="Accept these results as the baseline."
)
peak_option = click.option(
    "--peak", is_flag=True, help="Name the lines whose memory was live at the peak. It is slower."
)
margin_option = click.option(
    "--margin", type=SHARE, help="How far a bounded size or a peak may rise.  [default: 25%]"
)
limit_option = click.option(
    "--limit", type=SIZE, help="The memory limit to forecast.  [default: the cgroup's or machine's]"
)
record_option = click.option(
    "--record",
    type=PATH,
    metavar="FILE",
    help="Write each sample to FILE at once, so that a kill loses none.",
)
keys_option = click.option(
    "--keys/--no-keys", default=None, help="Show a few keys of a dict that grows.  [default: on]"
)
explain_option = click.option(
    "--explain/--no-explain", default=None, help="Trace a leak to its line.  [default: on]"
)
strict_option = click.option(
    "--strict/--no-strict", default=None, help="Fail on expected leaks too."
)
allow_known_option = click.option(
    "--allow-known/--no-allow-known", default=None, help="Accept a framework's own known leaks."
)
python_option = click.option(
    "--python",
    metavar="INTERPRETER",
    help="Measure in this Python's environment. Nothing is installed into it.",
)
timeout_option = click.option(
    "--timeout", type=SECONDS, help="End a scenario that takes longer than this."
)


def _remember_verbose(context: click.Context, _: click.Parameter, verbose: bool) -> bool:
    """For `main`, which prints the traceback of a failure only under this flag."""
    context.ensure_object(dict)["verbose"] = verbose
    return verbose


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    callback=_remember_verbose,
    help="Show every sample, what scenarios print, and the traceback of a failure.",
)


def job_tolerance_option(default: str) -> Callable[[Command], Command]:
    meaning = (
        "Accept this much growth per iteration, or this share of the process in the whole job."
    )
    return click.option("--tolerance", type=TOLERANCE, help=f"{meaning}  [default: {default}]")


def over_settings(command: Literal["watch", "soak"], flags: dict[str, Any]) -> dict[str, Any]:
    """The flags, with the command's table in pyproject.toml for those that were not given."""
    from memwatch.settings import command_settings

    settings = command_settings(Path.cwd(), command)
    return flags | {name: value for name, value in settings.items() if flags.get(name) is None}


def refuse_to_overwrite(flag: str, path: Path | None, kept: Iterable[Path | str | None]) -> None:
    if path and any(other and Path(other).resolve() == path.resolve() for other in kept):
        raise MemwatchError(f"{flag} would overwrite {path}; give it another path")


@dataclass(frozen=True)
class Outputs:
    """The paths are checked at once, so that a bad one is refused before any measuring."""

    json_file: Path | None = None
    report: Path | None = None
    save_baseline: Path | None = None
    verbose: bool = False
    inputs: tuple[Path | None, ...] = ()
    is_job: bool = False
    """A job has standard output to itself, and shares its baseline file with other jobs."""

    def __post_init__(self) -> None:
        runs = [path for path in (self.json_file, self.report and self.report / RUN_FILE) if path]
        kept = {path.resolve() for path in (self.save_baseline, *self.inputs) if path}
        for path in runs:
            if path.resolve() in kept:
                raise MemwatchError(f"the results would overwrite {path}; give them another path")
        for path in filter(None, (*runs, self.save_baseline)):
            check_writable(path)
        if self.save_baseline and self.is_job:
            from memwatch.gate.baselines import entries_in

            entries_in(self.save_baseline)

    def accepted(self, run: "Run") -> "Run":
        """The run with its leaks accepted, if it is about to become the baseline."""
        from memwatch.gate import baselines

        is_saved = self.save_baseline and not baselines.unfit_for_baseline(run)
        return baselines.accepting_its_leaks(run) if is_saved else run

    def deliver(self, run: "Run", *, quiet: bool = False) -> int:
        """Write the files, print the results, and give the exit code."""
        from memwatch.gate import baselines
        from memwatch.model.storage import save_run
        from memwatch.reports import terminal

        unfit, run = baselines.unfit_for_baseline(run), self.accepted(run)
        try:
            if self.json_file:
                save_run(run, self.json_file)
            if self.save_baseline and not unfit:
                baselines.save_baseline(run, self.save_baseline, keeps_others=self.is_job)
            if self.report:
                from memwatch.reports.folder import write_report

                write_report(run, self.report)
        finally:
            if self.is_job:
                console = terminal.make_console(stderr=True)
                terminal.print_job(run.results[0], console, verbose=self.verbose)
                terminal.print_comparison(run, console)
            elif not quiet:
                terminal.print_run(run, terminal.make_console(), verbose=self.verbose)
        if self.save_baseline and not quiet:
            outcome = f"was left as it was: {unfit}" if unfit else "saved"
            click.echo(one_line(f"baseline {self.save_baseline} {outcome}"), err=self.is_job)
        return run.exit_code
