"""Splitting a suite over machines, and joining their results."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import Environment, Run
from memwatch.model.storage import load_run


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise MemwatchError(f"{text!r} is no shard; write I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def names_in_shard(names: Sequence[str], shard: tuple[int, int]) -> set[str]:
    """Dealt out in name order, so that every machine agrees whatever order its shell gave."""
    index, count = shard
    return set(sorted(names)[index - 1 :: count])


def merge(paths: Sequence[Path]) -> Run:
    runs = {path: load_run(path) for path in paths}
    if len(runs) < len(paths):
        raise MemwatchError("a file is given twice; give each shard's result once")
    _check_shards(runs)
    homes: dict[str, Path] = {}
    for path, run in runs.items():
        for result in run.results:
            if homes.setdefault(result.name, path) != path:
                raise MemwatchError(
                    f"{result.name} is in both {homes[result.name]} and {path}; merge each once"
                )
    comparisons = [run.comparison for run in runs.values() if run.comparison]
    changes = [change for comparison in comparisons for change in comparison.changes]
    changes = [c for c in dict.fromkeys(changes) if c.kind != "missing" or c.name not in homes]
    differences = [line for comparison in comparisons for line in comparison.environment]
    return Run(
        environment=_one_environment(runs),
        interrupted=any(run.interrupted for run in runs.values()),
        comparison=(
            replace(comparisons[0], changes=changes, environment=list(dict.fromkeys(differences)))
            if comparisons
            else None
        ),
        results=sorted((r for run in runs.values() for r in run.results), key=lambda r: r.name),
    )


def _check_shards(runs: dict[Path, Run]) -> None:
    """A lost shard must not turn into a pass."""
    shards = {run.shard for run in runs.values() if run.shard}
    for count in {count for _, count in shards}:
        if absent := next((i for i in range(1, count + 1) if (i, count) not in shards), None):
            raise MemwatchError(f"no file has `shard` {absent}/{count}; give every shard's result")


def _one_environment(runs: dict[Path, Run]) -> Environment:
    measured = {path: run.environment for path, run in runs.items() if run.environment.allocator}
    (first_path, first), *others = (measured or {p: r.environment for p, r in runs.items()}).items()
    for path, environment in others:
        for key in ("tensorflow", "keras", "allocator"):
            if getattr(environment, key) != getattr(first, key):
                raise MemwatchError(
                    f"{path} and {first_path} differ in `environment.{key}`; "
                    "merge only what ran on the same versions, or use `memwatch compare`"
                )
    return first
