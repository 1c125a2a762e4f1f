"""Which installed distribution a file belongs to, from the RECORD that its installer wrote.

An editable install and a source folder record none of their code, so that stays the user's.
"""

import functools
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple


class Distribution(NamedTuple):
    name: str
    version: str
    is_compiled: bool


def distribution_of(file: str) -> Distribution | None:
    file = os.path.abspath(file)
    for entry in sys.path:
        folder = os.path.join(os.path.abspath(entry), "")
        if not file.startswith(folder):
            continue
        # As text, since a set of every path would take megabytes in the measured process.
        line = f"\n{file.removeprefix(folder).replace(os.sep, '/')},"
        for info in _metadata_folders(folder):
            if line in (record := _read(info, "RECORD")):
                return _described(info, record)
    return None


@functools.cache
def _metadata_folders(folder: str) -> list[str]:
    try:
        return [folder + name for name in sorted(os.listdir(folder)) if name.endswith(".dist-info")]
    except OSError:
        return []


def _described(info: str, record: str) -> Distribution | None:
    headers = _read(info, "METADATA").partition("\n\n")[0].splitlines()
    fields = dict(line.partition(": ")[::2] for line in headers)
    files = (line.partition(",")[0] for line in record.splitlines())
    is_compiled = any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
    if "Name" not in fields or "Version" not in fields:
        return None
    return Distribution(fields["Name"].strip(), fields["Version"].strip(), is_compiled)


def _read(info: str, name: str) -> str:
    try:
        with open(os.path.join(info, name), encoding="utf-8", errors="replace") as file:
            return "\n" + file.read().replace('"', "")
    except OSError:
        return ""
