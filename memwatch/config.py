"""The `[tool.memwatch]` table of pyproject.toml."""

import codecs
import fnmatch
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memwatch.errors import MemwatchError, nearest
from memwatch.units import parse_seconds, parse_share, parse_size


def _of_type(kind: type, wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise MemwatchError(f"{value!r} is not {wanted}")
        return value

    return check


_flag = _of_type(bool, "true or false, written without quotes")
_count = _of_type(int, "a whole number")
_text = _of_type(str, "text in quotes")


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


_PER_SCENARIO: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("epochs", "iterations"), _count),
    **dict.fromkeys(("budget", "timeout"), parse_seconds),
    **dict.fromkeys(("tolerance", "max-memory", "max-rss-growth"), parse_size),
    **dict.fromkeys(("strict", "allow-known", "explain", "clear-session"), _flag),
    "preset": _text,
}
_PER_RUN: dict[str, Callable[[Any], Any]] = {
    "scenarios": _texts,
    "baseline": _text,
    "margin": parse_share,
    "jobs": _count,
    "overrides": _of_type(dict, 'a table such as [tool.memwatch.overrides."keras.*"]'),
}


@dataclass(frozen=True)
class Config:
    file: Path = Path("pyproject.toml")
    scenarios: list[str] = field(default_factory=list)
    baseline: Path | None = None
    margin: float | None = None
    jobs: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)

    def settings_for(self, name: str) -> dict[str, Any]:
        """Where several patterns match, the later one wins."""
        settings = dict(self.settings)
        for pattern, override in self.overrides.items():
            if matches(name, pattern):
                settings |= override
        return settings


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def find_config(start: Path) -> Config:
    """From the nearest pyproject.toml at or above a folder."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    file = next((file for file in files if file.is_file()), None)
    if file is None:
        return Config()
    tools = _read(file).get("tool")
    table = tools.get("memwatch", {}) if isinstance(tools, dict) else {}
    values = _checked(table, _PER_SCENARIO | _PER_RUN, file, "tool.memwatch")
    baseline = values.pop("baseline", None)
    overrides = {
        pattern: _checked(override, _PER_SCENARIO, file, f'tool.memwatch.overrides."{pattern}"')
        for pattern, override in values.pop("overrides", {}).items()
    }
    return Config(
        file=file,
        scenarios=values.pop("scenarios", []),
        baseline=None if baseline is None else file.parent / baseline,
        margin=values.pop("margin", None),
        jobs=values.pop("jobs", None),
        settings=values,
        overrides=overrides,
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        content = file.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise MemwatchError(
            f"cannot read {file}: {error.strerror}; check its permissions"
        ) from None
    except UnicodeError:
        raise MemwatchError(f"{file} is not UTF-8; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise MemwatchError(f"{file} is not TOML: {error}; sizes and times go in quotes") from None


def _checked(
    table: object, known: dict[str, Callable[[Any], Any]], file: Path, place: str
) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise MemwatchError(f"{file}: {place} is not a table; write it as [{place}]")
    values = {}
    for key, value in table.items():
        convert = known.get(key.replace("_", "-"))
        if convert is None:
            hint = nearest(key, known) or f"the settings are {', '.join(known)}"
            if isinstance(value, dict):
                hint = "put a name that has dots in quotes" if "overrides" in place else hint
            raise MemwatchError(f"{file}: unknown setting `{key}` in [{place}]; {hint}")
        try:
            values[key.replace("-", "_")] = convert(value)
        except MemwatchError as error:
            raise MemwatchError(f"{file}: `{key}` in [{place}]: {error}") from None
    return values
