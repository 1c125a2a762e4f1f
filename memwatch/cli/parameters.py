"""Sizes, times and paths as command-line parameters."""

from collections.abc import Callable
from pathlib import Path

import click

from memwatch.errors import MemwatchError
from memwatch.units import parse_seconds, parse_share, parse_size


class _Quantity(click.ParamType):  # type: ignore[type-arg]  # generic only in newer versions
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> object:
        try:
            return self._parse(value)
        except MemwatchError as error:
            raise MemwatchError(f"{param.opts[0]}: {error}" if param else str(error)) from None


def _parse_tolerance(text: str) -> object:
    from memwatch.model.options import Tolerance

    return Tolerance.parse(text)


TOLERANCE = _Quantity("size|percent", _parse_tolerance)
SIZE = _Quantity("size", parse_size)
SECONDS = _Quantity("time", parse_seconds)
SHARE = _Quantity("percent", parse_share)
PATH = click.Path(path_type=Path, readable=False)  # the library's own checks say more
