"""`%%memwatch`, which repeats a cell of a notebook and shows its verdict."""

import ast
import contextlib
import functools
import inspect
import shlex
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, TracebackType
from typing import Any

import click
from IPython.core.error import UsageError
from msgspec.structs import replace

from memwatch.cells import cell_name, cell_number
from memwatch.errors import MemwatchError
from memwatch.model import Result
from memwatch.model.options import Options
from memwatch.reports.html_page import render_fragment
from memwatch.reports.text import one_line, printable
from memwatch.reports.wording import plain_text
from memwatch.session.in_process import measure_here

_FLAGS = click.Command(
    "%%memwatch",
    add_help_option=False,
    params=[
        click.Option(["--budget"]),
        click.Option(["--tolerance"]),
        click.Option(["--epochs"], type=int),
        click.Option(["--iterations"], type=int),
        click.Option(["--explain/--no-explain"], default=True),
    ],
)


def register(shell: Any) -> None:
    def memwatch(line: str, cell: str) -> None:
        """Repeat this cell, and say whether it leaks memory, on which line, and what holds it.

        %%memwatch [--budget TIME] [--tolerance SIZE] [--epochs N] [--iterations N] [--no-explain]

        The cell runs many times in this notebook's namespace. Only its first output is shown.
        """
        __tracebackhide__ = True
        number, file = _running_cell(shell), None
        try:
            options = _options(line)
            source = _as_python(shell, cell)
            file = shell.compile.cache(source, number)
            result = _measure(shell, _compiled(shell, source, file), options)
        except MemwatchError as error:
            raise UsageError(printable(one_line(f"%%memwatch: {error}"))) from None
        except (Exception, KeyboardInterrupt) as error:
            error.__traceback__ = _from_the_cell_on(error, file)
            raise
        _show(shell, replace(result, name=f"In[{number}]"))

    shell.register_magic_function(memwatch, "cell")


def _options(line: str) -> Options:
    try:
        flags = _FLAGS.make_context(_FLAGS.name, shlex.split(line, comments=True)).params
    except (click.UsageError, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.UsageError) else f"{error}."
        raise MemwatchError(f"{cause} `%%memwatch?` lists the flags.") from None
    return Options().updated(**flags)


def _running_cell(shell: Any) -> int:
    """From the stack, because IPython's versions raise `execution_count` at different times."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if name := cell_name(frame.f_code.co_filename):
            return cell_number(name) or 0
    return int(shell.execution_count)


def _as_python(shell: Any, cell: str) -> str:
    """Each line keeps the number that it has in the notebook, where the magic is line 1."""
    dropped_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    return "\n" * (1 + dropped_lines) + str(shell.transform_cell(cell))


def _compiled(shell: Any, source: str, file: str) -> CodeType:
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
        tree = shell.transform_ast(shell.compile.ast_parse(source, file))
        code: CodeType = shell.compile(tree, file, "exec")
    if not tree.body:
        raise MemwatchError("the cell has no code; put one iteration of your work below this line")
    if code.co_flags & inspect.CO_COROUTINE:
        raise MemwatchError(
            "a cell with `await` cannot be repeated; put your loop in `with memwatch.watch()`"
        )
    return code


def _measure(shell: Any, code: CodeType, options: Options) -> Result:
    step = functools.partial(exec, code, shell.user_global_ns, shell.user_ns)
    step()
    with _without_output(shell):
        return measure_here(step, options)


@contextlib.contextmanager
def _without_output(shell: Any) -> Iterator[None]:
    """IPython keeps what a cell prints, which would be measured as the cell's leak.

    The streams themselves are changed, because a log handler holds on to the one that it was given.
    """
    with contextlib.ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            stack.enter_context(_replaced(stream, write=len, flush=_do_nothing))
        publisher = shell.display_pub
        stack.enter_context(_replaced(publisher, publish=_do_nothing, clear_output=_do_nothing))
        yield


@contextlib.contextmanager
def _replaced(owner: object, **methods: object) -> Iterator[None]:
    own = {name: vars(owner)[name] for name in methods if name in vars(owner)}
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            vars(owner).pop(name, None)
        vars(owner).update(own)


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


def _from_the_cell_on(error: BaseException, file: str | None) -> TracebackType | None:
    """The traceback without memwatch's frames, unless the error is memwatch's own."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != file:
        frames = frames.tb_next
    is_users = frames or isinstance(error, SyntaxError | KeyboardInterrupt)
    return frames if is_users else error.__traceback__


def _show(shell: Any, result: Result) -> None:
    # Not as the cell's value, which a semicolon at the end of the cell would hide.
    forms = {"text/plain": printable(plain_text(result)), "text/html": render_fragment([result])}
    shell.display_pub.publish(forms)
