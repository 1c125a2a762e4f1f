"""Reading and writing runs."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from memwatch.errors import MemwatchError
from memwatch.files import write_atomically
from memwatch.model.baseline import BASELINE_FORMAT
from memwatch.model.measurement import SIGNALS
from memwatch.model.run import FORMAT, Run
from memwatch.whole_files import check_nesting, read_whole, too_deep

Saved = TypeVar("Saved")

_LARGEST_NUMBER = 1e30
# These keys have defaults, but a file that had lost one would be read as "no growth".
_REQUIRED_OF_A_LEAK = ("signal", "bytes_per_iteration", "interval")


def save_run(run: Run, path: str | os.PathLike[str]) -> None:
    """Write a run as JSON, atomically."""
    write_json(run, Path(path))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read what `save_run` or `--json` wrote."""
    return run_from(read_json(Path(path)), Path(path))


def run_from(data: dict[str, Any], path: Path) -> Run:
    if "scenarios" in data and "results" not in data:
        raise MemwatchError(f"{path} is a baseline, with no `results`; give a file from --json")
    run = convert(data, Run, path)
    names: set[str] = set()
    for result, saved in zip(run.results, data["results"], strict=True):
        lost = [key for key in _REQUIRED_OF_A_LEAK if result.verdict == "leak" and key not in saved]
        low, high = result.interval
        problem = None
        if lost:
            problem = f"is a leak without `{lost[0]}`"
        elif result.name in names:
            problem = "is in `results` twice"
        elif result.verdict == "leak" and not low <= result.bytes_per_iteration <= high:
            problem = "has a `bytes_per_iteration` outside its `interval`"
        elif result.verdict == "leak" and not (SIGNALS[result.signal].is_memory or result.growth):
            problem = f"leaks {result.signal}, but has no `growth`"
        if problem:
            raise MemwatchError(f"{path}: {result.name} {problem}; correct it, or run it again")
        names.add(result.name)
    if not (run.results or run.shard or run.interrupted or run.bisect):
        raise MemwatchError(f"{path} has nothing in `results`; write it again with `memwatch run`")
    return run


def write_json(saved: object, path: Path) -> None:
    # The standard encoder, since file names and messages can hold lone surrogates.
    text = json.dumps(msgspec.to_builtins(saved), indent=1, allow_nan=False)
    write_atomically(path, f"{text}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    """Reads one of our files as plain data, and checks that its format is supported."""
    again = "restore it, or write it again with `memwatch run`"
    content = read_whole(path)
    if not content.strip():
        raise MemwatchError(f"{path} is empty; {again}")
    try:
        data = parse_json(content)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        if starts_a_recording(content):
            raise MemwatchError(
                f"{path} is a recording; turn it into a run with `memwatch report --json`"
            ) from None
        raise MemwatchError(f"{path} is cut short or not JSON ({error}); {again}") from None
    check_nesting(data, path)
    version = data.get("format") if isinstance(data, dict) else None
    if version is not None and (type(version) is not int or version < 1):
        raise MemwatchError(f"{path} has `format` {version!r:.20}; write a whole number, such as 1")
    if version is None:
        raise MemwatchError(f"{path} has no `format` number, so memwatch did not write it; {again}")
    newest = BASELINE_FORMAT if "scenarios" in data else FORMAT
    if version > newest:
        raise MemwatchError(
            f"{path} has `format` {version}, but this memwatch reads up to {newest}; upgrade it"
        )
    return dict(data)


def starts_a_recording(start: bytes) -> bool:
    """Whether the first line is an event. Without its zero bytes, UTF-16 reads as ASCII."""
    return b'"event"' in start[:400].replace(b"\0", b"").lstrip().partition(b"\n")[0]


def parse_json(content: bytes | str) -> Any:
    """Raises ValueError for repeated keys and numbers that are not finite too."""
    return json.loads(
        content,
        parse_constant=_finite,
        parse_float=_finite,
        parse_int=_whole,
        object_pairs_hook=_without_repeats,
    )


def convert(data: dict[str, Any], kind: type[Saved], path: Path | str) -> Saved:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise MemwatchError(f"{path}: {error}; correct that key, or write the file again") from None


def _finite(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST_NUMBER:
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _whole(text: str) -> int:
    _finite(text)
    return int(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"the key {key!r} is given twice")
        data[key] = value
    return data
