"""A saved run, or a recording judged into one."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.model import Result, Run
from memwatch.model.storage import load_run
from memwatch.session.recording import is_recording, read_recording


def open_run(*paths: Path) -> Run:
    runs = list(map(_open, paths))
    results = with_distinct_names([result for run in runs for result in run.results])
    if len(runs) == 1:
        return replace(runs[0], results=results)
    interrupted = any(run.interrupted for run in runs)
    return Run(environment=runs[0].environment, interrupted=interrupted, results=results)


def with_distinct_names(results: list[Result]) -> list[Result]:
    named, uses = [], Counter[str]()
    for result in results:
        uses[result.name] += 1
        again = uses[result.name]
        named.append(result if again == 1 else replace(result, name=f"{result.name} ({again})"))
    return named


def _open(path: Path) -> Run:
    if not is_recording(path):
        return load_run(path)
    journals = read_recording(path)
    results = [conclude(journal, journal.started.options) for journal in journals]
    return Run(environment=journals[0].environment, results=results)
