"""The command line: parse, call the library, print. Heavy imports wait until a command runs."""

import contextlib
import errno
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from typing import NoReturn

import click

from memwatch.cli.address_space import load_numpy_if_limited
from memwatch.errors import MemwatchError
from memwatch.reports.text import one_line
from memwatch.version import __version__

_EXIT_USAGE, _EXIT_FAILED = 2, 3
_EXITS_WITHOUT_AN_ANSWER = (2, 3, 4)
_EXIT_GIT_SKIP = 125
_OBJECTS_PER_COLLECTION = 100_000
"""At Python's default of 700, collections take a tenth of the time of the imports."""
_COMMAND_MODULES = {
    name: f"{name}_command"
    for name in ("run", "watch", "fix", "status", "soak", "bisect", "list", "diagnose")
} | dict.fromkeys(("compare", "merge", "report"), "saved_commands")


class _Commands(click.Group):
    """It imports only the command that is asked for, so that a watched job starts sooner."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # click suggests the nearest of the commands that have been added.
        for name in [cmd_name] if cmd_name in _COMMAND_MODULES else _COMMAND_MODULES:
            module = importlib.import_module(f"memwatch.cli.{_COMMAND_MODULES[name]}")
            self.add_command(getattr(module, f"{name}_command"))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="memwatch", message="%(prog)s %(version)s")
def memwatch() -> None:
    """Does this machine-learning code leak, how fast, where, and what stops it?

    Exit codes: 0 passed, 1 a leak or a regression, 2 bad usage or an unreadable input,
    3 a scenario or memwatch itself failed, 4 inconclusive.
    """
    load_numpy_if_limited()


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with contextlib.suppress(ValueError):  # not on the main thread
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    code = _run_command()
    gc.freeze()  # Python's last collection would take longer than a short command does
    for_git = sys.argv[1:2] == ["run"] and "--git-bisect" in sys.argv
    sys.exit(_EXIT_GIT_SKIP if for_git and code in _EXITS_WITHOUT_AN_ANSWER else code)


def _run_command() -> int:
    flags: dict[str, bool] = {}
    try:
        code = memwatch.main(prog_name="memwatch", standalone_mode=False, obj=flags)
        if sys.stdout:
            sys.stdout.flush()  # so that a full disk is met here, and not as Python exits
        return int(code or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "memwatch"
        _complain(f"{error.format_message()} See `{command} --help`.")
    except MemwatchError as error:
        _complain(str(error))
    except click.Abort:
        return 128 + signal.SIGINT
    except SystemExit as error:
        # click and rich both exit with 1 when a pipe is closed, which here would mean a leak.
        if not isinstance(error.__context__, BrokenPipeError):
            raise
    except Exception as error:
        return _fail(error, verbose=flags.get("verbose", False))
    return _EXIT_USAGE


def _fail(error: Exception, *, verbose: bool) -> int:
    """For an error that memwatch did not raise on purpose. Python would exit with 1."""
    if verbose:
        with contextlib.suppress(OSError, MemoryError):
            traceback.print_exception(error)
    cause = str(error).strip().rpartition("\n")[2][:300]
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):
        message = f"cannot write the output: {error.strerror}; free some space or send it elsewhere"
    elif isinstance(error, MemoryError):
        message = "out of memory; raise the memory limit, or give a smaller file"
    elif isinstance(error, ImportError):
        message = f"cannot load a library: {cause}; check the installation and any `ulimit -v`"
    else:
        hint = "please report it" if verbose else "--verbose shows where"
        message = f"failed with {type(error).__name__}: {cause}; {hint}"
    _complain(message)
    _discard_unwritable_output()
    return _EXIT_USAGE if isinstance(error, OSError) else _EXIT_FAILED


def _discard_unwritable_output() -> None:
    """Python flushes both streams as it exits, and changes the exit code to 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _complain(message: str) -> None:
    try:
        click.echo(f"memwatch: {one_line(message)}", err=True)
    except OSError:
        _discard_unwritable_output()
