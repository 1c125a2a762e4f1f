"""One `memwatch run` of the target, on one version."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from memwatch.bisect.startup import sitecustomize
from memwatch.errors import MemwatchError
from memwatch.model import Result, Run
from memwatch.model.options import Options
from memwatch.model.storage import load_run

_EPOCHS = 15


class Unusable(Exception):
    """A version could not be installed or checked out. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A version that is ready to be measured."""

    target: str
    folder: Path
    overlays: list[Path] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)
    checkout: Path | None = None
    work_tree: Path | None = None
    """It takes the place of `checkout` in every import."""


class Request(Struct, frozen=True):
    version: str
    calls: int | None = None
    """None runs until the verdict is clear, as `memwatch run` does by default."""
    explain: bool = False
    budget_factor: int = 1


class Measurement(Struct, frozen=True):
    request: Request
    run: Run | None = None
    problem: str = ""
    """Why there is no run."""
    changed: dict[str, str] = {}

    @property
    def result(self) -> Result | None:
        return self.run.results[0] if self.run else None

    @property
    def failure(self) -> str:
        """Why it says nothing about a leak, if that is so."""
        if not self.result:
            return self.problem
        failure = self.result.failure
        if not failure or (failure.kind == "memory" and self.result.verdict == "leak"):
            return ""
        return failure.cause.removesuffix("; fix that and run again")


def measure(
    request: Request, prepare: Callable[[str], Prepared], options: Options, scratch: Path
) -> Measurement:
    try:
        prepared = prepare(request.version)
    except Unusable as error:
        return Measurement(request, problem=str(error))
    saved = scratch / "run.json"
    saved.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "memwatch", "run", "--json", str(saved)]
    done = run_to_end(
        [*command, *_flags(request, options), "--", prepared.target],
        folder=prepared.folder,
        environment=environment_for(prepared, is_own_python=not options.python),
    )
    if not saved.exists():
        lines = done.stderr.strip().splitlines() or [f"memwatch run exited with {done.returncode}"]
        return Measurement(request, None, lines[-1].removeprefix("memwatch: "), prepared.changed)
    run = load_run(saved)
    if run.interrupted:
        raise KeyboardInterrupt
    if len(run.results) != 1:
        raise MemwatchError(
            f"the target holds {len(run.results)} scenarios, but a search takes one; "
            "name it, as in file.py:function"
        )
    return Measurement(request, run, changed=prepared.changed)


def run_to_end(
    command: list[str], *, environment: dict[str, str], folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """On Ctrl-C, the command gets one SIGTERM and the time to end its own children."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding=sys.getfilesystemencoding(),
        errors="surrogateescape",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate()
        except BaseException:
            process.terminate()
            process.communicate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def environment_for(prepared: Prepared, *, is_own_python: bool = True) -> dict[str, str]:
    settings = {
        "overlays": [str(folder) for folder in prepared.overlays],
        "checkout": str(prepared.checkout or ""),
        "work_tree": str(prepared.work_tree or ""),
        # Another interpreter is given a copy of memwatch, at the start of its path.
        "memwatch": str(Path(__file__).parents[2]) if is_own_python else "",
    }
    # Absolute, since the run may start in another folder.
    own = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([os.path.dirname(sitecustomize.__file__), *own]),
        sitecustomize.FOR_CHILDREN: json.dumps(settings),
    }
    if prepared.work_tree:  # its links lead into the user's folders
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return environment


def _flags(request: Request, options: Options) -> list[str]:
    """The same for every version, whatever its own pyproject.toml says."""
    flags = ["--no-baseline", "--no-allow-known"]
    flags += ["--tolerance", str(options.tolerance.bytes_per_iteration)]
    flags += ["--budget", str(options.budget_seconds * request.budget_factor)]
    flags += ["--explain" if request.explain else "--no-explain"]
    flags += ["--clear-session" if options.clear_session else "--no-clear-session"]
    flags += ["--python", options.python] if options.python else []
    flags += [] if options.keys else ["--no-keys"]
    if request.calls:
        flags += ["--epochs", str(_EPOCHS), "--iterations", str(-(-request.calls // _EPOCHS))]
    return flags + (["--timeout", str(options.timeout)] if options.timeout else [])
