"""The `[tool.memwatch]` table of pyproject.toml."""

import fnmatch
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from memwatch.decoding import decode
from memwatch.errors import MemwatchError, nearest
from memwatch.model import Strategy
from memwatch.model.options import Options
from memwatch.units import parse_seconds, parse_share, parse_size
from memwatch.whole_files import DEEPEST_NESTING, check_nesting, read_whole, too_deep

_LARGEST_FILE = 1 << 20
# tomllib's time grows with the square of a dotted key's length, so such a key is found first.
_DEEP_KEY = re.compile(rf"^[^=#\n.]*+(?:\.[^=#\n.,]++){{{DEEPEST_NESTING}}}", re.MULTILINE)


class _Size(float): ...


class _Seconds(float): ...


class _Share(float): ...


_PARSERS = {_Size: parse_size, _Seconds: parse_seconds, _Share: parse_share}
_Count = Annotated[int, msgspec.Meta(ge=1)]

# The type of each setting, by its table.
_SCENARIO: dict[str, Any] = {
    **dict.fromkeys(("epochs", "iterations"), int),
    **dict.fromkeys(("budget", "timeout"), _Seconds),
    **dict.fromkeys(("tolerance", "max-memory", "max-rss-growth"), _Size),
    **dict.fromkeys(("strict", "allow-known", "explain", "keys", "clear-session"), bool),
    "preset": str,
}
_JOB: dict[str, Any] = {"tolerance": str | float, "limit": _Size, "explain": bool, "keys": bool}
_COMMANDS: dict[str, dict[str, Any]] = {
    "watch": _JOB | {"fail-on-leak": bool, "stop-before-limit": bool},
    "soak": _JOB
    | dict.fromkeys(("strict", "allow-known"), bool)
    | dict.fromkeys(("duration", "timeout"), _Seconds)
    | dict.fromkeys(("iterations", "batch-size", "replicas", "jobs"), _Count)
    | {"strategy": Literal["auto", Strategy]},
}
_MAIN: dict[str, Any] = _SCENARIO | {
    "scenarios": list[str] | str,
    "baseline": str,
    "margin": _Share,
    "jobs": int,
    **dict.fromkeys(("overrides", *_COMMANDS), dict[str, Any]),
}


@dataclass(frozen=True)
class Settings:
    """The settings for steps. They never apply to `watch` or `soak`."""

    file: Path = Path("pyproject.toml")
    scenarios: list[str] = field(default_factory=list)
    baseline: Path | None = None
    margin: float | None = None
    jobs: int | None = None
    values: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)

    def values_for(self, name: str) -> dict[str, Any]:
        """If several patterns match, the later one wins."""
        values = dict(self.values)
        for pattern, override in self.overrides.items():
            if name == pattern or fnmatch.fnmatchcase(name, pattern):
                values |= override
        return values


def find_settings(start: Path) -> Settings:
    """From the nearest pyproject.toml at or above a folder."""
    file = _nearest_file(start)
    if file is None:
        return Settings()
    values = _checked(
        _memwatch_table(file, read_whole(file, _LARGEST_FILE)), _MAIN, file, "tool.memwatch"
    )
    overrides = {
        pattern: _checked(override, _SCENARIO, file, f'tool.memwatch.overrides."{pattern}"')
        for pattern, override in values.get("overrides", {}).items()
    }
    scenarios, baseline = values.get("scenarios", []), values.get("baseline")
    return Settings(
        file=file,
        scenarios=[scenarios] if isinstance(scenarios, str) else scenarios,
        baseline=None if baseline is None else file.parent / baseline,
        margin=values.get("margin"),
        jobs=values.get("jobs"),
        values={k: v for k, v in values.items() if k.replace("_", "-") in _SCENARIO},
        overrides=overrides,
    )


def command_settings(start: Path, command: Literal["watch", "soak"]) -> dict[str, Any]:
    """The table of one command. A file that does not mention memwatch cannot stop a job."""
    file = _nearest_file(start)
    try:
        content = read_whole(file, _LARGEST_FILE) if file else b""
    except MemwatchError:
        return {}
    # Looked for in the bytes, so that a job without settings does not wait for the decoder.
    if file is None or b"tool.memwatch" not in content.replace(b"\0", b""):
        return {}
    place = f"tool.memwatch.{command}"
    values = _checked(
        _memwatch_table(file, content).get(command, {}), _COMMANDS[command], file, place
    )
    check_options(values, file, place)
    return values


def check_options(values: dict[str, Any], file: Path, place: str) -> None:
    """Refuses values that have the right types, but are out of range or contradict each other."""
    try:
        Options().updated(**{k: v for k, v in values.items() if k in Options.__struct_fields__})
    except MemwatchError as error:
        raise MemwatchError(f"{file}: in [{place}], {error}") from None


def _nearest_file(start: Path) -> Path | None:
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    return next((file for file in files if file.is_file()), None)


def _memwatch_table(file: Path, content: bytes) -> Any:
    text = decode(content, str(file))
    if _DEEP_KEY.search(text):
        raise too_deep(file)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep(file) from None
    except tomllib.TOMLDecodeError as error:
        raise MemwatchError(f"{file} is not TOML: {error}; sizes and times go in quotes") from None
    check_nesting(document, file)
    tools = document.get("tool")
    table = tools.get("memwatch", {}) if isinstance(tools, dict) else {}
    return _as_table(table, file, "tool.memwatch")


def _as_table(table: object, file: Path, place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise MemwatchError(f"{file}: {place} is not a table; write it as [{place}]")
    return table


def _checked(table: object, kinds: dict[str, Any], file: Path, place: str) -> dict[str, Any]:
    """The values by their Python names, such as `allow_known`."""
    values = {}
    for key, value in _as_table(table, file, place).items():
        kind = kinds.get(key.replace("_", "-"))
        if kind is None:
            hint = nearest(key, kinds) or f"the settings are {', '.join(kinds)}"
            if isinstance(value, dict) and kinds is _SCENARIO:
                hint = "put a name that has dots in quotes"
            raise MemwatchError(f"{file}: unknown setting `{key}` in [{place}]; {hint}")
        try:
            values[key.replace("-", "_")] = msgspec.convert(value, kind, dec_hook=_parse)
        except msgspec.ValidationError as error:
            raise MemwatchError(f"{file}: `{key}` in [{place}]: {error}; correct it") from None
        except MemwatchError as error:
            raise MemwatchError(f"{file}: `{key}` in [{place}]: {error}") from None
    return values


def _parse(kind: Any, value: Any) -> object:
    return kind(_PARSERS[kind](value))
