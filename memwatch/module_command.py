"""Running one of memwatch's modules in a new process, also where memwatch is not installed.

For another interpreter, memwatch is copied into a cache folder, and that interpreter runs this
file by its path. PYTHONPATH would do too, but its folders come before the environment's own, and
the measured code would pass it on to its children.
"""

import os
import runpy
import sys

CODE_FOLDER, LIBRARY_FOLDER = "agent-code", "agent-libraries"

_CODE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def module_command(module: str, python: str = sys.executable, code: str = _CODE) -> list[str]:
    """`code` is the folder that holds the package `memwatch`."""
    # -P: a keras.py in the current folder must not be what gets imported.
    if os.path.basename(code) != CODE_FOLDER:
        return [python, "-P", "-m", module]
    return [python, "-P", os.path.join(code, "memwatch", os.path.basename(__file__)), module]


def with_agent(search_path: list[str], code: str) -> list[str]:
    """Our memwatch wins over an installed one, and the environment's libraries win over ours."""
    return [code, *search_path, os.path.join(os.path.dirname(code), LIBRARY_FOLDER)]


if __name__ == "__main__":
    sys.path[:] = with_agent(sys.path, _CODE)
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
