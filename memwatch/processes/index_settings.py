"""uv reads none of pip's settings, so they are passed on where the user gave uv no index."""

import ast
import importlib.util
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_TRUE = ("1", "true", "yes", "on")


def settings_from_pip() -> tuple[list[str], dict[str, str]]:
    """Flags and variables for uv. Addresses go in variables, since they may hold a password."""
    keys = {key for table in _uv_tables() for key in table}
    if keys & _INDEX_KEYS or any(map(os.environ.get, _INDEX_VARIABLES)):
        return [], {}
    pip = _pip_settings()
    variables = {
        "UV_DEFAULT_INDEX": pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(_existing(pip.get("extra-index-url", ""))),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
    }
    if variables["UV_EXTRA_INDEX_URL"]:  # pip takes a package from any of its indexes
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if "find-links" not in keys:
        variables["UV_FIND_LINKS"] = ",".join(_existing(pip.get("find-links", "")))
    flags = ["--no-index"] if pip.get("no-index", "").lower() in _TRUE else []
    return flags, {k: v for k, v in variables.items() if v and not os.environ.get(k)}


def _pip_settings() -> dict[str, str]:
    listed = {}
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-P", "-m", "pip", "config", "list"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        for line in done.stdout.splitlines():
            key, _, value = line.partition("=")
            if value.startswith(("'", '"')):
                listed[key] = ast.literal_eval(value)
    settings = {
        key.removeprefix(section): value
        for section in ("global.", "install.")
        for key, value in listed.items()
        if key.startswith(section)
    }
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return settings


def _existing(places: str) -> Iterator[str]:
    """pip passes over a folder that is missing, and uv would stop at it."""
    for place in places.split():
        address = urlparse(place)
        path = url2pathname(address.path) if address.scheme == "file" else place
        if address.scheme in ("http", "https") or os.path.exists(path):
            yield place


def _uv_tables() -> Iterator[dict[str, object]]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    else:
        user = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or "~/.config"
        system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        files = [Path(os.path.expanduser(f), "uv", "uv.toml") for f in (user, *system, "/etc")]
        for folder in (Path.cwd(), *Path.cwd().parents):
            files += [folder / "uv.toml", folder / "pyproject.toml"]
    for file in files:
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            if file.name == "pyproject.toml":
                table = table["tool"]["uv"]
            yield {**table, **table.get("pip", {})}
        except (OSError, ValueError, KeyError, TypeError):
            continue  # uv reports a damaged file itself
