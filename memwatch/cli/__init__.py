"""The command line: parse, call the library, print. Heavy imports wait until a command runs."""

import contextlib
import io
import signal
import sys
from typing import NoReturn

import click

from memwatch.cli.bisect_command import bisect_command
from memwatch.cli.diagnose_command import diagnose_command
from memwatch.cli.list_command import list_command
from memwatch.cli.run_command import run_command
from memwatch.cli.saved_commands import compare_command, merge_command, report_command
from memwatch.cli.soak_command import soak_command
from memwatch.cli.watch_command import watch_command
from memwatch.errors import MemwatchError
from memwatch.reports.text import one_line
from memwatch.version import __version__

_EXIT_USAGE = 2
_EXITS_WITHOUT_AN_ANSWER = (2, 3, 4)
_EXIT_GIT_SKIP = 125


@click.group(
    commands=[
        run_command,
        watch_command,
        soak_command,
        bisect_command,
        list_command,
        diagnose_command,
        compare_command,
        merge_command,
        report_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="memwatch", message="%(prog)s %(version)s")
def memwatch() -> None:
    """Does this TensorFlow or Keras code leak, how fast, where, and what stops it?

    Exit codes: 0 passed, 1 a leak or a regression, 2 bad usage or an unreadable input,
    3 a scenario failed, 4 inconclusive.
    """


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with contextlib.suppress(ValueError):  # not on the main thread
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    code = _run_command()
    for_git = sys.argv[1:2] == ["run"] and "--git-bisect" in sys.argv
    sys.exit(_EXIT_GIT_SKIP if for_git and code in _EXITS_WITHOUT_AN_ANSWER else code)


def _run_command() -> int:
    try:
        return int(memwatch.main(prog_name="memwatch", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "memwatch"
        _complain(f"{error.format_message()} See `{command} --help`.")
    except MemwatchError as error:
        _complain(str(error))
    except click.Abort:
        return 128 + signal.SIGINT
    return _EXIT_USAGE


def _complain(message: str) -> None:
    click.echo(f"memwatch: {one_line(message)}", err=True)
