"""Running the target and the user's check, each time in a fresh copy of the project."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from memwatch.bisect.measuring import Prepared, environment_for
from memwatch.bisect.startup import sitecustomize
from memwatch.errors import MemwatchError
from memwatch.fix.behaviour import Behaviour, printed
from memwatch.fix.patches import Contents
from memwatch.fix.project import Project
from memwatch.fix.target import Target
from memwatch.judge.conclusion import failed
from memwatch.model import Failure, Run
from memwatch.model.options import Options
from memwatch.model.storage import load_run
from memwatch.processes.interpreter import find_interpreter
from memwatch.units import format_duration

_EPOCHS = 15
_SECONDS_TO_END = 5
_MARK = "MEMWATCH_FIX"
"""Each process of a run inherits this variable, so one that left its process group is found too."""


class Failed(Exception):
    """A run crashed or hung. The message says how."""


class _Ended(NamedTuple):
    code: int
    output: str
    errors: str

    @property
    def last_line(self) -> str:
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        how = f"signal {-self.code}" if self.code < 0 else f"exit code {self.code}"
        return f"{lines[-1].strip()[:200]} ({how})" if lines else how


@dataclass
class Bench:
    project: Project
    target: Target
    options: Options
    scratch: Path
    timeout: float | None = None

    @property
    def tree(self) -> Path:
        """Every copy has this path, because the target may print it."""
        return self.scratch / "copy" / self.project.root.name

    def measure_original(self) -> tuple[Run, Behaviour | None]:
        try:
            run, seen = self.measure({}, explain=True)
        except Failed as error:
            result = failed(self.target.name, Failure("crash", str(error)))
            environment = find_interpreter(self.options.python).environment()
            return Run(environment=environment, results=[result]), None
        result = replace(run.results[0], name=self.target.name)
        if result.failure and result.failure.kind == "target":
            raise MemwatchError(result.failure.cause)
        return replace(run, results=[result]), seen

    def measure(
        self, changed: Contents, *, calls: int = 0, explain: bool = False
    ) -> tuple[Run, Behaviour | None]:
        """A script's behaviour comes with its measurement, which spares a whole run."""
        saved, options = self.scratch / "run.json", self.options
        saved.unlink(missing_ok=True)
        flags = ["--json", str(saved), "--explain" if explain else "--no-explain"]
        flags += ["--python", options.python] if options.python else []
        words = self.target.words(self.project, self.tree)
        if self.target.attribute:
            flags += ["--no-baseline", "--no-allow-known", "--strict"]
            flags += ["--budget", str(options.budget)] if options.budget else []
            if calls:
                flags += ["--epochs", str(_EPOCHS), "--iterations", str(-(-calls // _EPOCHS))]
            words = ["run", *flags, "--", *words]
        else:
            words = ["watch", *flags, *words]
        before = self._copy(changed)
        ended = self._run([sys.executable, "-P", "-m", "memwatch", *words], is_memwatch=True)
        if not saved.exists():
            complaint = ended.errors.strip().rpartition("\n")[2].removeprefix("memwatch: ")
            raise (MemwatchError if ended.code == 2 and not changed else Failed)(
                complaint or ended.last_line
            )
        run = load_run(saved)
        return run, None if self.target.attribute else self._behaviour(ended, before)

    def observe(self, changed: Contents, calls: int) -> Behaviour:
        if not self.target.attribute:
            return self.measure(changed)[1] or {}
        saved = self.scratch / "behaviour.json"
        saved.unlink(missing_ok=True)
        command = find_interpreter(self.options.python).command("memwatch.fix.observer")
        source = self.target.words(self.project, self.tree)[0].rpartition(":")[0]
        before = self._copy(changed)
        ended = self._run(
            [*command, source, self.target.attribute, str(calls), str(self.tree), str(saved)]
        )
        if ended.code or not saved.exists():
            raise Failed(ended.last_line)
        fields: Behaviour = json.loads(saved.read_text())
        order = {name: values for name, values in fields.items() if name.startswith("result")}
        return order | self._behaviour(ended, before) | fields

    def check(self, changed: Contents, command: str) -> None:
        self._copy(changed)
        ended = self._run(["/bin/sh", "-c", command])
        if ended.code:
            raise Failed(ended._replace(errors=ended.output.strip() or ended.errors).last_line)

    def _copy(self, changed: Contents) -> dict[Path, int]:
        self.project.copy_to(self.tree, changed)
        return self._times()

    def _times(self) -> dict[Path, int]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.tree) for name in names)
        return {p: p.stat().st_mtime_ns for p in paths if p.is_file() and not p.is_symlink()}

    def _behaviour(self, ended: _Ended, before: dict[Path, int]) -> Behaviour:
        behaviour = printed(ended.output, ended.errors)
        for path, time in sorted(self._times().items()):
            if before.get(path) != time:
                with contextlib.suppress(OSError), path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha1").hexdigest()[:8]
                    behaviour[f"file {path.relative_to(self.tree)}"] = [f"#{digest}"]
        return behaviour

    def _run(self, command: list[str], *, is_memwatch: bool = False) -> _Ended:
        folder = self.project.moved(self.project.folder, self.tree)
        prepared = Prepared(
            target="", folder=folder, checkout=self.project.root, work_tree=self.tree
        )
        environment = {"PYTHONHASHSEED": "0"} | environment_for(
            prepared, is_own_python=not self.options.python
        )
        environment |= {"PWD": str(folder), _MARK: str(self.scratch)}
        if not is_memwatch:  # its own imports have to come from the copy too
            environment[sitecustomize._ACTIVE] = environment.pop(sitecustomize.FOR_CHILDREN)
        files = [self.scratch / name for name in ("output", "errors")]
        with files[0].open("wb") as output, files[1].open("wb") as errors:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        try:
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired as error:
            raise Failed(f"it did not end within {format_duration(error.timeout)}") from None
        finally:
            self._end(process)
        return _Ended(code, *(file.read_bytes().decode(errors="replace") for file in files))

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        """A second Ctrl-C shortens the wait, and still leaves no process."""
        try:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            for other in psutil.process_iter():
                with contextlib.suppress(psutil.Error, OSError):
                    if other.environ().get(_MARK) == str(self.scratch):
                        other.kill()
