"""Reading a framework's catalogue of known leaks."""

import functools
import tomllib
from pathlib import Path

import msgspec

from memwatch.frameworks.protocol import CatalogueEntry


@functools.cache
def read_catalogue(beside: str, framework: str, **shorthands: str) -> list[CatalogueEntry]:
    """From catalogue.toml beside that file. A pattern `{name}` stands for that shorthand."""
    table = tomllib.loads(Path(beside).with_name("catalogue.toml").read_text(encoding="utf-8"))
    patterns = {f"{{{name}}}": pattern for name, pattern in shorthands.items()}
    for entry in table["leak"]:
        entry["framework"] = framework
        entry["fingerprint"] = [
            [patterns.get(pattern, pattern) for pattern in option]
            for option in entry.get("fingerprint", ())
        ]
    return msgspec.convert(table["leak"], list[CatalogueEntry])
