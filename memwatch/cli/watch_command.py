"""memwatch watch"""

import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memwatch.cli import outputs
from memwatch.cli.fix_command import mention_fix
from memwatch.cli.parameters import PATH, SECONDS
from memwatch.errors import MemwatchError
from memwatch.model.options import DEFAULT_JOB_TOLERANCE, Options
from memwatch.reports.text import one_line

if TYPE_CHECKING:
    from memwatch.gate.comparison import Gate
    from memwatch.model import Run
    from memwatch.session.subscription import Subscription

_AFTER_DASHES = "memwatch.after_dashes"

exclude_option = click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Leave the processes with such a name out of the verdict. May be repeated.",
)


class _WatchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click drops the `--` that tells a command from a script."""
        typed = list(args)
        rest = super().parse_args(ctx, args)
        ours = typed[: len(typed) - len(ctx.params["words"])]
        ctx.meta[_AFTER_DASHES] = ours[-1:] == ["--"]
        return rest


@click.command("watch", cls=_WatchCommand, context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT [ITS ARGUMENTS]...")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option("--inside", is_flag=True, help="With -- COMMAND: look inside its Python processes.")
@click.option("--pid", type=int, metavar="N", help="Watch a running process from outside.")
@click.option("--attach", is_flag=True, help="With --pid: look inside it, by way of gdb.")
@click.option("--duration", type=SECONDS, help="With --pid: stop watching after this long.")
@click.option(
    "--fail-on-leak/--no-fail-on-leak",
    default=None,
    help="Exit with 1 on a leak, and with 4 if there is no verdict.",
)
@click.option(
    "--name", help="What results, baselines and metrics call the job.  [default: as typed]"
)
@click.option(
    "--baseline", type=PATH, metavar="FILE", help="Exit with 1 if the job is worse than in FILE."
)
@outputs.save_baseline_option
@outputs.margin_option
@click.option(
    "--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default on 127.0.0.1."
)
@click.option(
    "--on-alert",
    metavar="COMMAND",
    help="Run this for each alert, with JSON on its standard input.",
)
@click.option("--tensorboard", type=PATH, metavar="DIR", help="Write the metrics for TensorBoard.")
@outputs.job_tolerance_option(DEFAULT_JOB_TOLERANCE)
@outputs.limit_option
@click.option(
    "--stop-before-limit/--no-stop-before-limit",
    default=None,
    help="Stop the job cleanly before it reaches the memory limit.",
)
@click.option(
    "--checkpoint",
    type=PATH,
    metavar="PATH",
    help="Save the model to a file, or a trainer's checkpoint in a folder. "
    "Then stop the job before it reaches the memory limit.",
)
@outputs.python_option
@outputs.explain_option
@outputs.keys_option
@outputs.peak_option
@outputs.record_option
@click.option(
    "--record-dir",
    type=PATH,
    metavar="DIR",
    help="Record into a folder that several hosts share, for `memwatch merge`.",
)
@exclude_option
@click.option("--trace", type=PATH, metavar="FILE", help="Write a timeline that Perfetto opens.")
@click.option(
    "--trace-calls",
    is_flag=True,
    help="Show the time and the memory change of each call of your own functions.",
)
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def watch_command(
    words: tuple[str, ...],
    is_module: bool,
    inside: bool,
    pid: int | None,
    attach: bool,
    duration: float | None,
    name: str | None,
    baseline: Path | None,
    save_baseline: Path | None,
    margin: float | None,
    metrics: str | None,
    on_alert: str | None,
    tensorboard: Path | None,
    json_file: Path | None,
    report: Path | None,
    verbose: bool,
    **flags: Any,
) -> int:
    """Run a script as Python would, and say whether it leaks.

    \b
      memwatch watch train.py --epochs 50
      memwatch watch -m package.train
      memwatch watch -- ./serve --port 8080     any command, seen from outside
      memwatch watch --inside -- gunicorn app:app
      memwatch watch --pid 4242
      memwatch watch --pid 4242 --attach        a running Python process, from inside

    memwatch's own flags go before the script. It prints to standard error, and exits with the
    script's code. Defaults come from [tool.memwatch.watch] in pyproject.toml.
    """
    if (pid is None) == (not words):
        raise MemwatchError("give one thing to watch: a script, -m MODULE, -- COMMAND or --pid N")
    if duration is not None and pid is None:
        raise MemwatchError("--duration goes with --pid; a script is watched until it ends")
    if inside and pid is not None:
        raise MemwatchError("--inside goes with -- COMMAND, because memwatch has to start the job")
    if attach and pid is None:
        raise MemwatchError("--attach goes with --pid; a script is watched from inside anyway")
    after_dashes = click.get_current_context().meta[_AFTER_DASHES]
    is_script = bool(words) and (is_module or not after_dashes or words[0].endswith(".py"))
    if is_script:
        _check_script(words[0], is_module, is_our_python=flags["python"] is None)
    way = "with --attach" if attach else "with a command" if inside else "from outside"
    if name is not None and not name.strip():
        raise MemwatchError("--name is empty; give the job a name, or leave the flag out")
    options = _options(is_script, way, [*words[:1], json_file, baseline, save_baseline], flags)
    outputs.refuse_to_overwrite("--save-baseline", save_baseline, words[:1])
    inputs = (*map(Path, words[:1]), baseline)
    delivery = outputs.Outputs(json_file, report, save_baseline, verbose, inputs, is_job=True)
    gate = _gate(baseline, margin)

    from memwatch.monitoring.publishing import Monitoring, publishing
    from memwatch.session.subscription import Subscription

    decides = options.fail_on_leak or bool(baseline or save_baseline)
    with publishing(Monitoring(metrics, on_alert, tensorboard)) as on_start:
        subscription = Subscription(name, on_start)
        if pid is None:
            run = _start(words, options, subscription, is_script, is_module, inside)
        else:
            run = _join(pid, options, subscription, duration, attach)
        code = _finish(gate.compare_job(run) if gate else run, delivery, decides=decides)
    if is_script:
        mention_fix(run, [*["-m"] * is_module, *words])
    return code


def _gate(baseline: Path | None, margin: float | None) -> "Gate | None":
    if baseline is None:
        if margin is not None:
            raise MemwatchError("--margin goes with --baseline")
        return None
    from memwatch.gate.baselines import load_baseline
    from memwatch.gate.comparison import Gate

    return Gate(load_baseline(baseline), margin)


def _finish(run: "Run", delivery: outputs.Outputs, *, decides: bool) -> int:
    """The exit code is the job's. With `decides`, a job that exited with 0 gets its verdict's."""
    job = run.results[0].job
    own_code = (job and job.exit_code) or 0
    run = delivery.accepted(run)
    try:
        with contextlib.suppress(OSError):  # standard error is closed or full
            delivery.deliver(run)
    except MemwatchError as error:
        if decides and not own_code:
            raise
        click.echo(f"memwatch: {one_line(str(error))}", err=True)
    return own_code or (run.exit_code if decides else 0)


def _options(is_script: bool, way: str, kept: list[Any], flags: dict[str, Any]) -> Options:
    from memwatch.session.job_files import check_job_files, recording_in

    for flag in () if is_script else ("trace", "trace-calls", "checkpoint", "python", "peak"):
        if flags[flag.replace("-", "_")]:
            raise MemwatchError(f"--{flag} cannot work {way}; use `memwatch watch SCRIPT`")
    if flags["peak"] and flags["trace_calls"]:
        raise MemwatchError("--peak and --trace-calls need the same hook; use one at a time")
    if folder := flags.pop("record_dir"):
        if flags["record"]:
            raise MemwatchError("--record and --record-dir both name the recording; give one")
        flags["record"] = recording_in(folder)
    for name in ("record", "trace", "checkpoint"):
        outputs.refuse_to_overwrite(f"--{name}", flags[name], kept)
    defaults = Options().updated(tolerance=DEFAULT_JOB_TOLERANCE)
    options = defaults.updated(**outputs.over_settings("watch", flags))
    check_job_files(options)
    return options


def _check_script(script: str, is_module: bool, *, is_our_python: bool) -> None:
    if is_module:
        package = script.partition(".")[0]
        here = os.path.isfile(f"{package}.py") or os.path.isdir(package)
        if not package or not (here or not is_our_python or importlib.util.find_spec(package)):
            raise MemwatchError(f"no module named {script}; run from its folder, or give a path")
    elif not os.path.exists(script) and shutil.which(script):
        raise MemwatchError(f"{script} is not a script; give the script alone, or put -- before it")
    elif not os.path.exists(script):
        from memwatch.targets.resolving import existing_file

        existing_file(script)
    elif not os.access(script, os.R_OK):
        raise MemwatchError(f"cannot read {script}; check its permissions")


def _start(
    words: tuple[str, ...],
    options: Options,
    subscription: "Subscription",
    is_script: bool,
    is_module: bool,
    inside: bool,
) -> "Run":
    from memwatch.agent.job.script import Script
    from memwatch.session import watch

    if sys.platform == "win32":
        raise MemwatchError("on Windows, use --pid, memwatch.WatchCallback or memwatch.watch()")
    if is_script:
        script = Script(words[0], list(words[1:]), is_module)
        return watch.watch_script(script, options, subscription)
    return watch.watch_command(words, options, subscription, inside=inside)


def _join(
    pid: int, options: Options, subscription: "Subscription", duration: float | None, attach: bool
) -> "Run":
    if attach:
        from memwatch.session.attach import watch_attached

        return watch_attached(pid, options, subscription, duration)
    from memwatch.session.watch import watch_process

    return watch_process(pid, options, subscription, duration)
