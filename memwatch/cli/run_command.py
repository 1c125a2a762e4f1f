"""memwatch run"""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import click

from memwatch.cli.parameters import PATH, SECONDS, SIZE
from memwatch.errors import MemwatchError
from memwatch.files import check_writable
from memwatch.monitor.settings import Preset, Settings
from memwatch.suite.builtin import suite_names
from memwatch.suite.targets import Target, snippet


@click.command("run")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--all", "everything", is_flag=True, help="Run the built-in suite.")
@click.option("-c", "code", metavar="CODE", help="Measure this code as one iteration.")
@click.option("--setup", metavar="CODE", multiple=True, help="Run this once, before -c.")
@click.option("--epochs", type=int, metavar="N", help="Take exactly N samples.")
@click.option("--iterations", type=int, metavar="M", help="Run exactly M iterations an epoch.")
@click.option(
    "--preset",
    type=click.Choice(get_args(Preset)),
    help="quick: a 5 s budget. full: 10 epochs of each scenario's own length.",
)
@click.option("--budget", type=SECONDS, help="Longest time to spend on a verdict.  [default: 20]")
@click.option("--tolerance", type=SIZE, help="Accept this much growth an iteration, such as 64B.")
@click.option("--strict", is_flag=True, default=None, help="Fail on expected leaks too.")
@click.option("--allow-known", is_flag=True, default=None, help="Accept TensorFlow's own leaks.")
@click.option("--max-rss-growth", type=SIZE, help="Fail if RSS grows more, whatever the verdict.")
@click.option(
    "--explain/--no-explain",
    default=None,
    help="Explain every leak, or none.  [default: all, but for expected leaks under --all]",
)
@click.option(
    "--clear-session",
    is_flag=True,
    default=None,
    help="Call keras.backend.clear_session() between epochs. This hides a real leak.",
)
@click.option("--jobs", "-j", type=int, metavar="N", help="Scenarios to run at once.")
@click.option("--timeout", type=SECONDS, help="End a scenario that takes longer than this.")
@click.option("--max-memory", type=SIZE, help="End a scenario whose processes use more than this.")
@click.option("--spawn", is_flag=True, help="Start each worker afresh instead of forking it.")
@click.option("--json", "json_file", type=PATH, metavar="FILE", help="Save the results.")
@click.option("--report", type=PATH, metavar="DIR", help="Write the results and their charts.")
@click.option("-v", "--verbose", is_flag=True, help="Show each epoch, and what scenarios print.")
def run_command(
    targets: tuple[str, ...],
    everything: bool,
    code: str | None,
    setup: tuple[str, ...],
    jobs: int | None,
    spawn: bool,
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
    **flags: Any,
) -> int:
    """Measure each TARGET and give it a verdict.

    \b
    A TARGET is one of:
      keras.Conv2DLayer   a built-in scenario, or a glob such as 'keras.*'
      train.py:step       a function that does one iteration
      package.module:step
      scenarios.py        every scenario that the file registers
    """
    from memwatch.cli.progress import ProgressView
    from memwatch.monitor.runner import Interrupted, Runner
    from memwatch.reports import terminal
    from memwatch.result.storage import save_run

    settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    if everything and not settings.explain:
        settings = dataclasses.replace(settings, explain_expected=False)
    typed = _typed_targets(targets, everything, code, setup)
    for path in filter(None, (json_file, report and report / "run.json")):
        check_writable(path)

    signal_number = None
    view = ProgressView(terminal.make_console(stderr=True), verbose=verbose)
    with Runner(jobs=jobs, spawn=spawn, observer=view) as runner, view:
        try:
            run = runner.run(
                [(target, settings) for target in runner.resolve(typed, settings.timeout)]
            )
        except Interrupted as interrupted:
            run, signal_number = interrupted.run, interrupted.signal_number

    unloadable = [r.summary for r in run.results if r.failure and r.failure.kind == "target"]
    try:
        if json_file:
            save_run(run, json_file)
        if report:
            from memwatch.reports.folder import write_folder

            write_folder(run, report)
    finally:
        if len(unloadable) < len(run.results) or len(run.results) != 1:
            terminal.print_run(run, terminal.make_console(), verbose=verbose)
    if len(unloadable) == len(run.results) == 1:
        raise MemwatchError(unloadable[0])
    return 128 + signal_number if signal_number else run.exit_code


def _typed_targets(
    targets: tuple[str, ...], everything: bool, code: str | None, setup: tuple[str, ...]
) -> list[str | Target]:
    if setup and code is None:
        raise MemwatchError("--setup goes with -c CODE; add the code to measure")
    typed: list[str | Target] = [*(suite_names() if everything else ()), *targets]
    if code is not None:
        typed.append(snippet(code, "\n".join(setup)))
    if not typed:
        raise MemwatchError("nothing to run; give a target such as train.py:step, or --all")
    return typed
