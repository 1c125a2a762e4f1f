"""Brings the agent into each Python process that a watched job starts.

Every interpreter runs this file as it starts, however old it is. So it has no newer syntax, and it
leaves the rest to `late_start.py`, which only a supported interpreter reads.
"""

import os
import sys

_HERE = os.path.dirname(__file__)
_OLDEST_PYTHON = (3, 11)


def _prepare_agent():  # type: () -> None
    if sys.version_info < _OLDEST_PYTHON or sys.implementation.name != "cpython":
        return
    from _frozen_importlib_external import SourceFileLoader

    # It is not imported, because that would import the package `memwatch` too.
    path = os.path.join(os.path.dirname(_HERE), "late_start.py")
    module = type(sys)("memwatch.agent.job.late_start")
    module.__file__ = path
    SourceFileLoader(module.__name__, path).exec_module(module)
    module.prepare()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    _this_module = sys.modules.pop(__name__)
    try:  # noqa: SIM105, because importing contextlib would slow down every process
        _prepare_agent()
    except Exception:  # the process is then watched from outside
        pass
    # This is the user's own. If there is none, Python ignores the ImportError as it always does.
    __import__("sitecustomize")
