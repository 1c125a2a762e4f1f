"""The two environment variables through which a job's new Python processes get the agent."""

import os
from pathlib import Path

from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.late_start import SETUP_VARIABLE
from memwatch.channel import encode_line
from memwatch.engines import registry as engines
from memwatch.frameworks import registry as frameworks

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def job_environment(setup: JobSetup, search_path: list[str], folder: Path) -> dict[str, str]:
    """memwatch's own environment with both variables. It writes a file into the folder."""
    triggers = " ".join(sorted({*frameworks.BY_MODULE, *engines.PACKAGES}))
    skipped = map(" ".join, (engines.HELPERS, engines.DAEMON_SCRIPTS))
    lines = [triggers, *skipped, encode_line(setup).decode().strip(), *search_path]
    file = folder / "setup"
    file.write_bytes(os.fsencode("\n".join(lines)))
    python_path = os.pathsep.join(filter(None, (_STARTUP_FOLDER, os.environ.get("PYTHONPATH"))))
    return os.environ | {SETUP_VARIABLE: str(file), "PYTHONPATH": python_path}
