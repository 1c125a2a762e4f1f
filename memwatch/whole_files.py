"""The limits on files that are read whole: runs, baselines, recordings, settings, JSON curves."""

from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.units import format_size

LARGEST_JSON = 200 << 20
"""A run of 500 scenarios with 400 samples each has about a third of this."""

DEEPEST_NESTING = 200
"""A run's tree of calls takes two levels for each nested span, and the rest of it takes eight."""

_CHUNK = 1 << 20


def read_whole(path: Path, largest: int = LARGEST_JSON) -> bytes:
    try:
        with path.open("rb") as file:
            check_size(path.stat().st_size, path, largest)
            # In chunks, because a pipe or a device states no size.
            content = bytearray()
            while chunk := file.read(_CHUNK):
                content += chunk
                check_size(len(content), path, largest)
    except OSError as error:
        raise MemwatchError(f"cannot read {path}: {error.strerror}; check the path") from None
    return bytes(content)


def check_size(size: int, name: Path | str, largest: int = LARGEST_JSON) -> None:
    if size > largest:
        raise MemwatchError(
            f"{name} is over {format_size(largest)}, the limit for such a file; "
            "check that it is the right file, or split it"
        )


def check_nesting(data: object, name: Path | str) -> None:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(DEEPEST_NESTING):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [inner for items in members for inner in items if isinstance(inner, dict | list)]
        if not level:
            return
    raise too_deep(name)


def too_deep(name: Path | str) -> MemwatchError:
    return MemwatchError(
        f"{name} is nested over {DEEPEST_NESTING} levels deep, which is the limit; "
        "check that it is the right file"
    )
