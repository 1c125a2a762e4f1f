"""What one run of the target did, and where a patched run differs from the original."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from memwatch.reports.text import one_line

Behaviour = dict[str, list[str]]
"""The values that each field took, in order. A field's first word is its kind."""

_KINDS = {
    "result": "return values",
    "output": "output",
    "errors": "standard error",
    "file": "written files",
    "variable": "final values of variables",
}
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_CLOCK_OR_ADDRESS = re.compile(r"\d\d:\d\d(:\d\d([.,]\d+)?)?|0x[0-9a-f]{6,}")
# Warnings name line numbers, and those about the leak itself are meant to go away.
_NOT_THE_PROGRAM = re.compile(
    r"^memwatch:.*\n(  .*\n)*|^.*:\d+: \w*Warning: .*\n(?:(?:[^ \n].*\n){0,3}  .*\n)?"
    r"|^(WARNING:(tensorflow|absl)|WARNING: All log).*\n"
    r"|^=== Source Location Trace: === *\n(.*:\d+\n)*"  # its spaces differ from run to run
    r"|^([IWE]\d{4} |\d{4}-\d\d-\d\d [\d:.]+: [IWE] ).*\n"
    r"|^Task was destroyed but it is pending!\n.*\n|^.*\r.*\n|^\n",
    re.MULTILINE,
)


class Comparison(NamedTuple):
    difference: str
    """The first one. It is empty if there is none."""
    same: list[str]
    unstable: list[str]
    """The kinds of field in which the original's runs differ from each other, at least in part."""


def printed(output: str, errors: str) -> Behaviour:
    """Each number of each kind of line is a field, so a time does not hide a loss beside it."""
    fields: Behaviour = defaultdict(list)
    for kind, text in (("output", output), ("errors", _NOT_THE_PROGRAM.sub("", errors))):
        lines = fields[kind]
        for line in _CLOCK_OR_ADDRESS.sub("_", text).splitlines():
            lines.append(shape := _NUMBER.sub("#", line))
            fields[f"{kind} line `{shape}`"].append("printed")
            for index, number in enumerate(_NUMBER.findall(line), 1):
                fields[f"{kind} number {index} of `{shape}`"].append(number)
    return dict(fields)


def compare(originals: list[Behaviour], patched: Behaviour, exempt: Collection[str]) -> Comparison:
    """`exempt` has the names of variables that the patch is meant to change."""
    first, same, unstable, differences = originals[0], set(), set(), []
    for field, values in first.items():
        kind = _kind(field)
        if kind == "variable" and (field not in patched or set(_names(field)) & set(exempt)):
            continue
        if any(other.get(field) != values for other in originals[1:]):
            unstable.add(kind)
        elif patched.get(field, []) != values:
            differences.append(_difference(field, values, patched.get(field, [])))
        elif values and values != ["None"] * len(values):
            same.add(kind)
    if "result" not in unstable:
        added = (field for field in patched if _kind(field) == "result" and field not in first)
        differences += [f"the step also returns {field}" for field in added]
    return Comparison(
        one_line(next(iter(differences), ""), 300),
        *([label for kind, label in _KINDS.items() if kind in each] for each in (same, unstable)),
    )


def differs_in(name: str, original: Behaviour, patched: Behaviour) -> bool:
    """Whether a variable ends with other values."""
    fields = (f for f in original if _kind(f) == "variable" and name in _names(f))
    return any(original[field] != patched.get(field) for field in fields)


def _kind(field: str) -> str:
    return re.split(r"\W", field, maxsplit=1)[0]


def _names(field: str) -> Iterator[str]:
    return iter(re.findall(r"\w+", field)[2:])


def _difference(field: str, old: list[str], new: list[str]) -> str:
    pairs = enumerate(zip([*old, "nothing"], [*new, "nothing"], strict=False))
    index, (before, after) = next(((i, p) for i, p in pairs if p[0] != p[1]), (0, ("more", "less")))
    kind = _kind(field)
    name = {"output": "the output", "errors": "standard error"}.get(field, field)
    where = (
        f" of call {index + 1}"
        if kind == "result"
        else f", line {index + 1},"
        if name != field
        else ""
    )
    return f"{name}{where} was {before}, and is {after} with the patch"
