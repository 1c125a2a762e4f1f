"""memwatch run"""

from pathlib import Path
from typing import Any, get_args

import click

from memwatch.cli import outputs
from memwatch.cli.fix_command import mention_fix
from memwatch.cli.parameters import PATH, SECONDS, SIZE
from memwatch.model.options import Preset


@click.command("run")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--all", "everything", is_flag=True, help="Run the built-in suite.")
@click.option("-c", "code", metavar="CODE", help="Measure this code as one iteration.")
@click.option("--setup", metavar="CODE", multiple=True, help="Run this once, before -c.")
@click.option("--shard", metavar="I/N", help="Run only the Ith of N parts of the targets.")
@click.option("--epochs", type=int, metavar="N", help="Run exactly N epochs.")
@click.option("--iterations", type=int, metavar="M", help="Run exactly M iterations per epoch.")
@click.option(
    "--preset",
    type=click.Choice(get_args(Preset)),
    help="quick sets a budget of 5 s. full runs 10 epochs of each scenario's own length.",
)
@click.option("--budget", type=SECONDS, help="Longest time to spend on a verdict.  [default: 20]")
@click.option("--tolerance", type=SIZE, help="Accept this much growth per iteration, such as 64B.")
@outputs.strict_option
@outputs.allow_known_option
@click.option("--max-rss-growth", type=SIZE, help="Fail if RSS grows more, whatever the verdict.")
@click.option("--baseline", type=PATH, metavar="FILE", help="Fail only on what is worse than this.")
@click.option("--no-baseline", is_flag=True, help="Ignore the baseline in pyproject.toml.")
@outputs.margin_option
@click.option(
    "--explain/--no-explain",
    default=None,
    help="Explain every leak, or none. By default, --all leaves out the expected ones.",
)
@outputs.keys_option
@click.option(
    "--clear-session/--no-clear-session",
    default=None,
    help="Call keras.backend.clear_session() between epochs. This hides a real leak.",
)
@click.option(
    "--tensor-log", is_flag=True, help="Also capture and diagnose TensorFlow's memory log."
)
@outputs.peak_option
@click.option("--jobs", "-j", type=int, metavar="N", help="Scenarios to run at once.")
@outputs.python_option
@outputs.timeout_option
@click.option("--max-memory", type=SIZE, help="End a scenario whose processes use more than this.")
@click.option("--spawn", is_flag=True, help="Start each worker as a new interpreter, not a fork.")
@click.option(
    "--git-bisect",
    is_flag=True,
    expose_value=False,  # main() applies it, so that it covers usage errors too
    help="Exit with 125 in place of 2, 3 or 4, so that `git bisect run` skips the commit.",
)
@outputs.json_option
@outputs.report_option
@outputs.save_baseline_option
@outputs.verbose_option
def run_command(
    json_file: Path | None,
    report: Path | None,
    save_baseline: Path | None,
    verbose: bool,
    jobs: int | None,
    spawn: bool,
    python: str | None,
    **options: Any,
) -> int:
    """Measure each TARGET and give it a verdict.

    \b
    A TARGET is one of:
      keras.Conv2DLayer   a built-in scenario, or a glob such as 'keras.*'
      train.py:step       a function that does one iteration
      package.module:step
      scenarios.py        every scenario that the file registers
      model.keras         a model to serve, or a SavedModel folder

    Defaults, and the targets where none is given, come from [tool.memwatch] in pyproject.toml.
    """
    from memwatch.cli.progress import ProgressView
    from memwatch.cli.run_request import RunRequest
    from memwatch.errors import MemwatchError
    from memwatch.reports.terminal import make_console
    from memwatch.session.runner import Interrupted, Runner
    from memwatch.settings import find_settings

    settings = find_settings(Path.cwd())
    request = RunRequest(settings, saving_baseline=bool(save_baseline), **options)
    delivery = outputs.Outputs(json_file, report, save_baseline, verbose, (request.baseline_file,))
    view = ProgressView(make_console(stderr=True), verbose=verbose)
    try:
        jobs = settings.jobs if jobs is None else jobs
        with Runner(jobs=jobs, spawn=spawn, observer=view, python=python) as runner, view:
            run = runner.run(request.plan(runner), request.gate)
    except Interrupted as interrupted:
        delivery.deliver(request.completed(interrupted.run))
        return 128 + interrupted.signal_number

    run = request.completed(run)
    failure = run.results[0].failure if len(run.results) == 1 else None
    if failure and failure.kind == "target":
        delivery.deliver(run, quiet=True)
        raise MemwatchError(failure.cause)
    code = delivery.deliver(run)
    mention_fix(run)
    return code
