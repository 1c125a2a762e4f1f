"""memwatch fix"""

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import PATH, SECONDS
from memwatch.errors import MemwatchError
from memwatch.files import check_writable, write_atomically
from memwatch.reports.text import one_line

if TYPE_CHECKING:
    from memwatch.model import Run


class _FixCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Flags may follow a step, but everything after a script is the script's."""
        from memwatch.fix.target import names_a_step

        ctx.allow_interspersed_args = False
        words = self.make_parser(ctx).parse_args(list(args))[0].get("words")
        ctx.allow_interspersed_args = isinstance(words, tuple) and any(map(names_a_step, words[:1]))
        return super().parse_args(ctx, args)


@click.command("fix", cls=_FixCommand)
@click.argument(
    "words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="TARGET [ITS ARGUMENTS]..."
)
@click.option("-m", "is_module", is_flag=True, help="TARGET is a module, as for `python -m`.")
@click.option("--output", type=PATH, metavar="FILE", help="Save the diff.")
@click.option("--apply", "applies", is_flag=True, help="Change your files, if a patch is accepted.")
@click.option("--check", metavar="COMMAND", help="Accept a patch only if this passes with it.")
@click.option("--patch", type=PATH, metavar="FILE", help="Measure and check this diff instead.")
@click.option("--budget", type=SECONDS, help="Longest time for a step's verdict.  [default: 20]")
@click.option("--timeout", type=SECONDS, help="End any one run that takes longer than this.")
@outputs.python_option
@outputs.json_option
def fix_command(
    words: tuple[str, ...],
    is_module: bool,
    output: Path | None,
    applies: bool,
    check: str | None,
    patch: Path | None,
    json_file: Path | None,
    **given: Any,
) -> int:
    """Find a patch that stops a leak, and measure it.

    \b
      memwatch fix train.py:step
      memwatch fix --check "pytest -q" --apply train.py --epochs 10
      memwatch fix --patch theirs.diff train.py:step

    TARGET is a step or a whole script. It runs several times in a temporary copy of the project,
    side effects included. Flags may follow a step; everything after a script is the script's.

    Exit codes: 0 a patch was accepted or there was no leak, 1 the leak remains, 2 bad usage,
    3 the target failed, 4 inconclusive.
    """
    from msgspec.structs import replace

    from memwatch.fix import patches
    from memwatch.fix.driver import find_patch
    from memwatch.fix.target import Target
    from memwatch.model.options import Options
    from memwatch.processes.interpreter import find_interpreter

    if sys.platform == "win32":
        raise MemwatchError("fix does not run on Windows; use WSL")
    if check is not None and not check.strip():
        raise MemwatchError("--check is empty; give a command, or leave the flag out")
    target = Target.parse(words, is_module=is_module)
    outputs.refuse_to_overwrite("--output", output, [target.file, patch, json_file])
    if output:
        if output.suffix == ".py":
            raise MemwatchError("--output saves a diff; name it like fix.diff, or use --apply")
        check_writable(output)
    delivery = outputs.Outputs(json_file, inputs=(target.file, patch))
    if given["python"] is not None:  # by its full path, since the runs start in another folder
        given["python"] = find_interpreter(given["python"]).executable
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal leaves no copy either
        signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))

    run, root, before, after = find_patch(
        target, Options().updated(**given), _progress, check, patch
    )
    try:
        if run.fix and run.fix.patch and output:
            write_atomically(output, run.fix.patch.encode(errors="surrogateescape"))
        if run.fix and run.fix.patch and applies:
            patches.apply(root, before, after)
            run = replace(run, fix=replace(run.fix, applied=True))
    finally:
        code = delivery.deliver(run)
    return code


@contextlib.contextmanager
def _progress(activity: str) -> Iterator[None]:
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from memwatch.reports.terminal import make_console

    console = make_console(stderr=True)
    if not console.is_terminal:
        console.print(one_line(activity))
        yield
        return
    columns = (
        SpinnerColumn("line"),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True) as progress:
        progress.add_task(one_line(activity), total=None)
        yield


def mention_fix(run: "Run", script: Sequence[str] = ()) -> None:
    """After `run`, or after `watch` with its script: name the command if it has an edit to try."""
    leaking = [r for r in run.results if r.verdict == "leak" and r.diagnosis and not r.accepted]
    if not leaking or "MEMWATCH_FIX" in os.environ:
        return
    from memwatch.fix.hint import has_edit

    python = click.get_current_context().params.get("python")
    for result in leaking:
        words = script or [result.name]
        if has_edit(result, words):
            command = one_line(
                shlex.join(["memwatch", "fix", *(["--python", python] if python else []), *words])
            )
            with contextlib.suppress(OSError):
                click.echo(f"to get a patch and measure it: {command}", err=True)
