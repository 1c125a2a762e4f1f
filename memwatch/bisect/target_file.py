"""Which file a target stands for, found without running it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from memwatch.model.targets import is_file
from memwatch.targets.resolving import resolve


@dataclass(frozen=True)
class TargetFile:
    text: str
    file: Path | None
    """None for a built-in scenario, or a module that was not found."""
    typed_path: str = ""

    @classmethod
    def find(cls, text: str) -> Self:
        resolve([text], lambda source: [])  # refuses what no version could run
        source, colon, attribute = text.rpartition(":")
        if not colon or is_file(attribute):
            source = text
        if os.path.exists(source) and (is_file(source) or source == text):
            return cls(text, Path(source).resolve(), source)
        modules = (
            Path(folder, *source.split(".")).with_suffix(".py") for folder in ("", *sys.path)
        )
        return cls(text, next((file.resolve() for file in modules if file.is_file()), None))

    def at(self, path: str) -> str:
        """The same target, with its file named by another path."""
        return path + self.text.removeprefix(self.typed_path) if self.typed_path else self.text

    def sources(self) -> list[Path]:
        """The file, and those beside it that it may import."""
        return sorted({self.file, *self.file.parent.glob("*.py")}) if self.file else []
