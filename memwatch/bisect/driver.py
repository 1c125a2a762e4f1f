"""A whole search: from the question to the run that holds its answer."""

import platform
import signal
import tempfile
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from platformdirs import user_cache_path

from memwatch.bisect.commits import CommitRange, Commits
from memwatch.bisect.measuring import Measurement, Prepared, Request, measure
from memwatch.bisect.releases import PackageRange, Releases
from memwatch.bisect.saved_progress import SavedProgress
from memwatch.bisect.search import Observer, Search
from memwatch.bisect.target_file import TargetFile
from memwatch.errors import MemwatchError
from memwatch.model import Environment, Result, Run
from memwatch.model.bisect import Bisect
from memwatch.model.options import Options
from memwatch.processes.interpreter import find_interpreter
from memwatch.version import __version__


class History(Protocol):
    """Releases or commits."""

    answer: Bisect
    """What is known so far, without the steps."""

    def prepare(self, version: str) -> Prepared: ...
    def subject(self, version: str) -> str: ...
    def oldest_first(self, versions: list[str]) -> list[str]: ...
    def search(self, search: Search) -> None: ...


def run_search(
    target: str,
    over: PackageRange | CommitRange,
    options: Options,
    observer: Observer,
    *,
    build: bool,
) -> tuple[Run, int]:
    """The run, and the exit code."""
    target_file = TargetFile.find(target)
    python = find_interpreter(options.python)
    if options.python:  # each run starts in a folder of its own
        options = replace(options, python=python.executable)
    cache = user_cache_path("memwatch").resolve() / "bisect"
    with _scratch_in(cache) as name:
        scratch = Path(name)
        history: History
        if isinstance(over, PackageRange):
            observer.busy_with(f"listing the releases of {over.name}")
            history = Releases(target, over, scratch, python, build=build)
        else:
            history = Commits(target_file, over, scratch, python, build=build)
        progress = SavedProgress(
            cache, (target, over, options, build), target_file.sources(), python
        )
        if progress:
            observer.resumed(len(progress))

        def measure_once(request: Request) -> Measurement:
            if not (measurement := progress.take(request)):
                measurement = measure(request, history.prepare, options, scratch)
                progress.add(measurement)
            return measurement

        search = Search(measure_once, observer)
        try:
            history.search(search)
            _refuse_a_bad_target(search)
        except (KeyboardInterrupt, SystemExit) as stop:
            code = stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT
            return _as_run(history, search, interrupted=True), int(code or 0)
        except MemwatchError:
            progress.discard()
            raise
        progress.discard()
        run = _as_run(history, search, interrupted=False)
        return run, run.exit_code


def _scratch_in(cache: Path) -> tempfile.TemporaryDirectory[str]:
    """Beside uv's cache, so that uv can link its files and need not copy them."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True)
    except OSError as error:
        raise MemwatchError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from None


def _refuse_a_bad_target(search: Search) -> None:
    """A target that no version can load, always for the same reason, is a mistake of usage."""
    results = [search.best_run(version).result for version in search.tried]
    failures = [result.failure if result else None for result in results]
    causes = {f.cause if f and f.kind == "target" else None for f in failures}
    if len(causes) == 1 and (cause := causes.pop()):
        raise MemwatchError(cause)


def _as_run(history: History, search: Search, *, interrupted: bool) -> Run:
    answer = history.answer
    steps = [
        replace(search.step(version), subject=history.subject(version))
        for version in history.oldest_first(search.tried)
    ]
    notes = ["run the same command to go on from here"] if interrupted else []
    answer = replace(answer, steps=steps, signal=search.signal, notes=[*answer.notes, *notes])
    bad = [step.version for step in steps if step.outcome == "bad"]
    shown = [answer.first_bad or next(iter(bad), None), answer.last_good, answer.first_fixed]
    runs = {version: run for version in shown if version and (run := search.best_run(version).run)}
    here = Environment(python=platform.python_version(), memwatch=__version__)
    return Run(
        environment=next((run.environment for run in runs.values()), here),
        interrupted=interrupted,
        bisect=answer,
        results=[_shown(run.results[0], answer, version) for version, run in runs.items()],
    )


def _shown(result: Result, answer: Bisect, version: str) -> Result:
    if result.diagnosis:  # without the advice to run the search that has just ended
        leaks = [
            replace(leak, advice="")
            if leak.package and canonicalize_name(leak.package.name) == answer.package
            else leak
            for leak in result.diagnosis.leaks
        ]
        result = replace(result, diagnosis=replace(result.diagnosis, leaks=leaks))
    return replace(result, name=f"{answer.target} at {answer.label(version)}")
