"""A step or a whole script, as the user typed it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from memwatch.errors import MemwatchError
from memwatch.fix.project import Project
from memwatch.model.targets import is_file
from memwatch.targets.resolving import existing_file


def names_a_step(word: str) -> bool:
    return bool(re.fullmatch(r".+:[\w.-]+", word)) and not (
        os.path.exists(word) or word.endswith(".py")
    )


class Target(NamedTuple):
    source: str
    """A path, or the name of a module."""
    attribute: str
    """It is empty for a script."""
    arguments: Sequence[str]
    is_module: bool

    @classmethod
    def parse(cls, words: Sequence[str], *, is_module: bool = False) -> Self:
        source, attribute = words[0], ""
        if names_a_step(source) and not is_module:
            source, _, attribute = source.rpartition(":")
            is_module = not is_file(source)
            if words[1:]:
                raise MemwatchError(f"{words[1]} follows the step {words[0]}; give one target")
        if not is_module:
            if not (is_file(source) or os.path.exists(source)):
                raise MemwatchError(
                    f"{source} is not your code; give a script, or a step such as train.py:step"
                )
            existing_file(source)
        return cls(source, attribute, words[1:], is_module)

    @property
    def name(self) -> str:
        return (
            f"{self.source}:{self.attribute}"
            if self.attribute
            else "-m " * self.is_module + self.source
        )

    @property
    def file(self) -> Path | None:
        """None for a module that is not in the current folder."""
        if not self.is_module:
            return Path(self.source).resolve()
        path = Path(*self.source.split("."))
        files = (Path(f"{path}.py"), path / "__main__.py")
        return next((file.resolve() for file in files if file.is_file()), None)

    def words(self, project: Project, tree: Path) -> list[str]:
        """For `run` or `watch`, with each path that leads into the project led into its copy."""
        folder = project.moved(project.folder, tree)

        def moved(word: str) -> str:
            flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
            if not (os.path.isabs(value) or os.path.lexists(value) or value.startswith("../")):
                return word
            path = project.moved(Path(os.path.realpath(value)), tree)
            is_right = Path(os.path.normpath(folder / value)) == path or (
                os.path.isabs(value) and not path.is_relative_to(tree)
            )
            return word if is_right else f"{flag}{equals}{path}"

        source = self.source if self.is_module else moved(self.source)
        if self.attribute:
            return [f"{source}:{self.attribute}"]
        return [*["-m"] * self.is_module, source, *map(moved, self.arguments)]
