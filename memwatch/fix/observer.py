"""Calls a step, and saves what it returned and what the project's variables hold afterwards.

It runs in the target's interpreter, so it imports no library.
"""

import asyncio
import collections
import hashlib
import inspect
import itertools
import json
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from memwatch.agent.job.imports import ImportHook
from memwatch.agent.loading import load
from memwatch.explain.user_code import loaded_modules, namespace
from memwatch.hook_registry import Hooks
from memwatch.model.targets import Attribute

_DEEPEST, _MOST_VALUES, _MOST_KEYS, _LONGEST_TEXT = 8, 200_000, 40, 60
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


class _Reader:
    """Turns an object into pairs of a path and a text. The items of a list share one path."""

    def __init__(self, own_modules: set[str], *, exactly: bool) -> None:
        self._own, self._exactly = own_modules, exactly

    def fields(self, path: str, value: object) -> dict[str, str]:
        texts = collections.defaultdict(list)
        for name, text in itertools.islice(self._read(path, value, ()), _MOST_VALUES):
            texts[name].append(text)
        return {name: _short(", ".join(each)) for name, each in texts.items()}

    def _read(self, path: str, value: Any, around: tuple[int, ...]) -> Iterator[tuple[str, str]]:
        if len(around) > _DEEPEST or id(value) in around:
            return
        try:
            text, members = self._parts(value)
        except Exception as error:  # the user's object may raise anything
            text, members = type(error).__name__, []
        yield path, text
        for step, member in members:
            yield from self._read(path + step, member, (*around, id(value)))

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, object]]]:
        kind = type(value)
        label = f"{kind.__name__} " if self._exactly else ""
        if value is None or kind in (
            bool,
            int,
            float,
            complex,
            str,
            bytes,
            bytearray,
            itertools.count,
        ):
            return _short(repr(value)), []
        if isinstance(value, dict):
            items = list(value.items())
            if len(items) <= _MOST_KEYS and all(type(key) is str for key, _ in items):
                return f"{label}of {len(items)}", [(f"[{k!r}]", item) for k, item in items]
            return f"{label}of {len(items)}", [("[]", part) for pair in items for part in pair]
        if isinstance(value, tuple) and len(value) <= _MOST_KEYS:
            return f"{label}of {len(value)}", [(f"[{i}]", item) for i, item in enumerate(value)]
        if isinstance(value, list | tuple | collections.deque | set | frozenset):
            return f"{label}of {len(value)}", [("[]", item) for item in list(value)]
        if hasattr(kind, "__array__") or kind.__module__.startswith(
            "tensorflow.python.ops.resource"
        ):
            has_graph = self._exactly and getattr(value, "requires_grad", False)
            gradient = value.grad if kind.__name__ == "Parameter" else None
            members = [(".grad", gradient)] if gradient is not None else []
            return label + _array_text(value) + " with a graph" * has_graph, [*members]
        members = []
        if kind.__module__ in self._own and not isinstance(value, type):
            slots = (n for each in kind.__mro__ for n in getattr(each, "__slots__", ()))
            names = [*getattr(value, "__dict__", ()), *(n for n in slots if hasattr(value, n))]
            members = [(f".{name}", getattr(value, name)) for name in names if "_hooks" not in name]
        elif hasattr(kind, "named_parameters"):
            members = [(".parameters", list(value.parameters()))]
        elif hasattr(kind, "get_weights"):
            members = [(".weights", value.get_weights())]
        elif isinstance(value, random.Random) or hasattr(kind, "bit_generator"):
            return _short(
                repr(
                    value.__reduce__()[1:]
                    if isinstance(value, random.Random)
                    else value.bit_generator.state
                )
            ), []
        elif self._exactly:
            return _short(_ADDRESS.sub("", repr(value))), []
        return kind.__name__, members


def _array_text(value: Any) -> str:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    array = sys.modules["numpy"].asarray(value) if "numpy" in sys.modules else value
    if not array.ndim:
        return repr(array.item())
    is_plain = hasattr(array, "tobytes") and not array.dtype.hasobject
    content = array.tobytes() if is_plain else repr(array.tolist()).encode()
    return f"{array.dtype}{list(array.shape)} #{hashlib.sha1(content).hexdigest()[:8]}"


def _short(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    digest = hashlib.sha1(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{text[: _LONGEST_TEXT - 13]}... #{digest}"


def _own_modules(tree: str) -> dict[str, ModuleType]:
    files = (
        (name, module, namespace(module).get("__file__"))
        for name, module in loaded_modules().items()
    )
    return {
        name: module
        for name, module, file in files
        if isinstance(file, str) and file.startswith(tree) and "-packages" not in file
    }


def _seed_generators() -> None:
    """Two runs of a program without seeds agree on little, which would leave little to compare."""
    random.seed(0)
    imports = ImportHook()
    imports.add("numpy.random", lambda module: module.seed(0))
    imports.add("torch", lambda module: module.manual_seed(0))
    imports.add("tensorflow", lambda module: module.random.set_seed(0))
    imports.install(Hooks())


def main(source: str, attribute: str, calls: str, tree: str, saved: str) -> None:
    _seed_generators()
    sys.path.insert(0, str(Path.cwd()))
    fields = collections.defaultdict(list)
    scenario = load(Attribute(f"{source}:{attribute}", source, attribute))
    with scenario.prepared() as step, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        reader = _Reader({*_own_modules(tree)}, exactly=True)
        for _ in range(int(calls)):
            returned = step()
            if inspect.isawaitable(returned):
                returned = runner.get_loop().run_until_complete(returned)
            for name, text in reader.fields("result", returned).items():
                fields[name].append(text)
        modules = _own_modules(tree)
        reader = _Reader({*modules}, exactly=False)
        for module_name, module in modules.items():
            for name, value in list(namespace(module).items()):
                if not name.startswith("__"):
                    found = reader.fields(f"variable {module_name}.{name}", value)
                    fields.update({path: [text] for path, text in found.items()})
    Path(saved).write_text(json.dumps(fields))


if __name__ == "__main__":
    main(*sys.argv[1:])
