"""The cells of a notebook as places in the user's code."""

import re
import sys

_CELL = re.compile(r"In\[(\d+)\]")


def cell_name(file: str) -> str | None:
    """Such as "In[7]", if IPython compiled a cell of this process under that file name."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell and get_shell(), "compile", None)
    describe = getattr(compiler, "format_code_name", None)
    label = describe(file) if describe else None
    return label[1] if label and cell_number(label[1]) is not None else None


def cell_number(name: str) -> int | None:
    match = _CELL.fullmatch(name)
    return int(match[1]) if match else None


def format_place(file: str, line: int) -> str:
    return f"{file}:{line}" if cell_number(file) is None else f"{file}, line {line}"
