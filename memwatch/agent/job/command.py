"""The command that starts a script with the agent in it."""

import os
import sys

from msgspec import Struct

from memwatch import version
from memwatch.agent.job.script import Script
from memwatch.channel import encode_line
from memwatch.model.options import Options

# memwatch is imported from its own search path, and the script then gets Python's. The command has
# no -P, because multiprocessing would pass that flag on to the job's workers.
# Collections would only slow the import down.
_BOOTSTRAP = """\
import gc, sys
collects = gc.isenabled()
gc.disable()
path, modules = sys.path[not sys.flags.safe_path :], set(sys.modules)
sys.path[:] = sys.argv[2:]
from memwatch.agent.job.main import main
if collects: gc.enable()
main(path, modules)"""


class JobSetup(Struct, frozen=True):
    """What the agent in a job needs to know."""

    script: Script
    options: Options
    address: str
    started: float
    """When the job started, by `time.monotonic`."""
    spool: str | None = None
    python_flags: tuple[str, ...] = ()


def agent_arguments(setup: JobSetup, search_path: list[str]) -> list[str]:
    """What follows the interpreter's name on the command line."""
    return [
        *setup.python_flags,
        "-c",
        _BOOTSTRAP,
        encode_line(setup).decode().strip(),
        *search_path,
    ]


def own_search_path() -> list[str]:
    """Where memwatch's modules come from, without the folder that Python put first."""
    package_home = os.path.dirname(os.path.dirname(version.__file__))
    return [*sys.path[not sys.flags.safe_path :], package_home]
