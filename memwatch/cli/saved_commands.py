"""memwatch compare, merge and report: the commands that work on saved results."""

import sys
from pathlib import Path

import click

from memwatch.cli import outputs
from memwatch.cli.outputs import Outputs
from memwatch.cli.parameters import PATH, SIZE
from memwatch.cli.watch_command import exclude_option
from memwatch.errors import MemwatchError
from memwatch.reports.formats import FORMATS


@click.command("compare")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--tolerance", type=SIZE, help="How much faster a baselined leak may grow.")
@outputs.margin_option
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def compare_command(
    old: Path,
    new: Path,
    tolerance: float | None,
    margin: float | None,
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
) -> int:
    """Say whether NEW is worse than OLD. Each is a baseline or a saved run."""
    from memwatch.gate.baselines import load_as_run, load_baseline
    from memwatch.gate.comparison import Gate
    from memwatch.settings import find_settings

    delivery = Outputs(json_file, report, verbose=verbose, inputs=(old,))
    margin = find_settings(Path.cwd()).margin if margin is None else margin
    return delivery.deliver(Gate(load_baseline(old), margin).compare(load_as_run(new), tolerance))


@click.command("merge")
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE...")
@exclude_option
@outputs.json_option
@outputs.report_option
@outputs.save_baseline_option
@outputs.verbose_option
def merge_command(
    files: tuple[Path, ...],
    exclude: tuple[str, ...],
    json_file: Path | None,
    report: Path | None,
    save_baseline: Path | None,
    verbose: bool,
) -> int:
    """Join the saved runs of a suite's shards, or the recordings of a job's hosts, into one.

    For a job, give its recordings or the folder of `watch --record-dir`.
    """
    from memwatch.gate.shards import merge
    from memwatch.session.merging import merge_recordings, recordings_among

    if recordings := recordings_among(files):
        delivery = Outputs(json_file, report, save_baseline, verbose, tuple(recordings))
        outputs.refuse_to_overwrite("--save-baseline", save_baseline, recordings)
        return delivery.deliver(merge_recordings(recordings, exclude))
    if exclude:
        raise MemwatchError("--exclude goes with a job's recordings, and these are saved runs")
    return Outputs(json_file, report, save_baseline, verbose).deliver(merge(files))


@click.command("report")
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    help="Print this format in place of the terminal's.",
)
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def report_command(
    files: tuple[Path, ...],
    format_name: str | None,
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
) -> int:
    """Show saved runs or recordings, side by side. Exits with 0 whatever its verdicts."""
    from memwatch.session.opening import open_run

    delivery = Outputs(json_file, report, verbose=verbose, inputs=files if json_file else ())
    run = open_run(*files)
    delivery.deliver(run, quiet=bool(format_name))
    if format_name:
        sys.stdout.buffer.write(FORMATS[format_name].render(run))
    return 0
