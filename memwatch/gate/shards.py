"""Splitting a suite over machines, and joining their results."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from memwatch.errors import MemwatchError
from memwatch.model import Environment, Run
from memwatch.model.storage import load_run

_MAY_DIFFER = ("python", "platform", "memwatch")


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise MemwatchError(f"{text!r} is not a shard; write I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def names_in_shard(names: Sequence[str], shard: tuple[int, int]) -> set[str]:
    """Names are shared out in sorted order, so that every machine agrees on its part."""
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


def merged_environment(environments: Sequence[Environment]) -> Environment:
    """The first one, with the versions of the frameworks that only the others loaded."""
    known = [{k: v for k, v in asdict(e).items() if v is not None} for e in reversed(environments)]
    return Environment(**{key: value for values in known for key, value in values.items()})


def _one_environment(runs: dict[Path, Run]) -> Environment:
    """A framework that a shard did not load matches any version."""
    measured = {path: run.environment for path, run in runs.items() if run.environment.allocator}
    environments = measured or {path: run.environment for path, run in runs.items()}
    for key in [key for key in Environment.__struct_fields__ if key not in _MAY_DIFFER]:
        files = {getattr(e, key): path for path, e in environments.items() if getattr(e, key)}
        if len(files) > 1:
            first, second, *_ = files.values()
            raise MemwatchError(
                f"{second} and {first} differ in `environment.{key}`; "
                "merge only what ran on the same versions, or use `memwatch compare`"
            )
    return merged_environment(list(environments.values()))
