"""From what the user typed to targets, without running any of their code."""

import fnmatch
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from memwatch.agent.builtin import builtin_scenarios
from memwatch.errors import MemwatchError, nearest
from memwatch.model.targets import (
    Attribute,
    Builtin,
    Listing,
    ModelFile,
    Registered,
    Snippet,
    Target,
    is_file,
)
from memwatch.targets.model_paths import checked_model, names_a_model

ListFile = Callable[[str], list[Listing]]


def resolve(typed: Iterable[str | Target], list_file: ListFile, base: str = "") -> list[Target]:
    """Each target once, in the order given, with its path taken from the folder `base`.

    `list_file` is asked only after all else is checked.
    """
    parsed = [_parse(item, base) if isinstance(item, str) else [item] for item in typed]
    by_name: dict[str, Target] = {}
    for item in (item for group in parsed for item in group):
        for target in _expand(item, list_file):
            if by_name.setdefault(target.name, target) != target:
                raise MemwatchError(f"two scenarios are named {target.name}; rename one")
    return list(by_name.values())


def snippet(code: str, setup: str) -> Snippet:
    for flag, text in (("--setup", setup), ("-c", code)):
        try:
            compile(text, flag, "exec")
        except (SyntaxError, ValueError) as error:
            raise MemwatchError(f"the code after {flag} is not Python: {error}") from None
    return Snippet(code, setup)


def match_builtin(pattern: str) -> list[str]:
    known = builtin_scenarios()
    patterns = (pattern, f"{pattern}.train", f"{pattern}.infer")  # a model's name is both forms
    if names := [name for name in known if any(fnmatch.fnmatchcase(name, p) for p in patterns)]:
        return names
    models = (name.removesuffix(".train") for name in known if name.endswith(".train"))
    hint = nearest(pattern, [*known, *models]) or "see `memwatch list`, or give file.py:function"
    raise MemwatchError(f"no scenario matches {pattern!r}; {hint}")


def existing_file(source: str) -> str:
    if os.path.isdir(source):
        raise MemwatchError(f"{source} is a folder; give a Python file in it")
    if not os.path.isfile(source):
        siblings = [str(path) for path in Path(source).parent.glob("*.py")]
        raise MemwatchError(
            f"no such file: {source}; {nearest(source, siblings) or 'check the path'}"
        )
    return source


def _parse(text: str, base: str) -> list[Target | str]:
    """Targets, or the path of a file whose scenarios are still to be listed."""
    if names_a_model(text, path := os.path.join(base, text)):
        return [ModelFile(text, checked_model(path))]
    source, colon, attribute = text.rpartition(":")
    if not colon or is_file(attribute):  # the colon may be a drive's
        if is_file(text):
            return [existing_file(os.path.join(base, text))]
        return [Builtin(name) for name in match_builtin(text)]
    if not source or not attribute:
        raise MemwatchError(
            f"{text!r} is not a whole target; write file.py:function or module:function"
        )
    if is_file(source):
        source = existing_file(os.path.join(base, source))
    return [Attribute(text, source, attribute)]


def _expand(item: Target | str, list_file: ListFile) -> list[Target]:
    if not isinstance(item, str):
        return [item]
    source = os.path.abspath(item)
    return [Registered(listing.name, source, listing.function) for listing in list_file(item)]
