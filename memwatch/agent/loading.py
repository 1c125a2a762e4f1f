"""Importing a target's code. It runs the user's files, so only workers call it."""

import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import linecache
import os
import sys
import traceback
from collections import Counter
from pathlib import Path
from types import ModuleType

from memwatch.agent.builtin import BUILTIN_PACKAGE, builtin_scenarios
from memwatch.agent.scenario import Scenario, Step, registered
from memwatch.errors import MemwatchError, nearest
from memwatch.model.targets import (
    Attribute,
    Builtin,
    CodeTarget,
    Listing,
    Registered,
    Snippet,
    is_file,
)

SNIPPET_FILES = ("<setup>", "<code>")


def load(target: CodeTarget) -> Scenario:
    match target:
        case Builtin():
            return builtin_scenarios()[target.name]
        case Registered():
            return _named(target.name, scenarios_in(target.source), target.source)
        case Snippet():
            return _from_snippet(target)
        case Attribute():
            return _from_attribute(target)


def scenarios_in(source: str) -> list[Scenario]:
    module, found = import_source(source)
    if not found:
        example = "step" if "step" in vars(module) else next(iter(_functions(module)), "function")
        raise MemwatchError(
            f"{source} registers no scenario; name a function, as in {source}:{example}, "
            "or decorate one with @memwatch.scenario"
        )
    name, count = Counter(entry.listing.name for entry in found).most_common(1)[0]
    if count > 1:
        raise MemwatchError(f"{source} registers {name} {count} times; give each its own name")
    return found


def check_step(step: object, name: str) -> Step:
    """Refuses a step that would do no work when it is called, and so would pass as clean."""
    if not callable(step):
        raise MemwatchError(
            f"{name} is of type {type(step).__name__}, not callable; "
            "name a function that does one iteration"
        )
    if inspect.isgeneratorfunction(step) or inspect.isasyncgenfunction(step):
        raise MemwatchError(
            f"{name} is a generator function, so a call runs none of its body; "
            "wrap it in a plain function that drives it"
        )
    try:
        inspect.signature(step, follow_wrapped=False).bind()
    except TypeError as error:
        raise MemwatchError(
            f"{name} cannot be called without arguments ({error}); wrap it in a function that can"
        ) from None
    except ValueError:
        pass  # some built-in functions have no signature
    return step


def _named(name: str, found: list[Scenario], source: str) -> Scenario:
    for entry in found:
        if entry.listing.name == name:
            return entry
    raise MemwatchError(
        f"{source} no longer registers {name}; keep its names the same on each import"
    )


def _from_attribute(target: Attribute) -> Scenario:
    module, found = import_source(target.source)
    names = [entry.listing.name for entry in found]
    try:
        step: object = functools.reduce(getattr, target.attribute.split("."), module)
    except AttributeError:
        if target.attribute in names:
            return _named(target.attribute, found, target.source)
        choices = [*_functions(module), *names]
        hint = nearest(target.attribute, choices) or f"it has: {', '.join(choices[:8]) or 'none'}"
        raise MemwatchError(f"{target.source} has no function {target.attribute}; {hint}") from None
    for entry in registered:
        if entry.set_up is step:
            return entry
    return Scenario(Listing(target.name), lambda: check_step(step, target.name))


def _from_snippet(target: Snippet) -> Scenario:
    module = sys.modules["snippet"] = ModuleType("snippet")
    module.__file__ = SNIPPET_FILES[1]
    setup, code = (
        compile(_remembered(text, file), file, "exec")
        for file, text in zip(SNIPPET_FILES, (target.setup, target.name), strict=True)
    )

    def set_up() -> Step:
        exec(setup, vars(module))
        return functools.partial(exec, code, vars(module))

    return Scenario(Listing(target.name), set_up)


def _remembered(text: str, file: str) -> str:
    """Let tracebacks and explanations quote code that is in no file."""
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    return text


def _functions(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__
    ]


def import_source(source: str) -> tuple[ModuleType, list[Scenario]]:
    """The module, and the scenarios that importing it registered."""
    already = len(registered)
    try:
        module = _import_file(Path(source)) if is_file(source) else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise MemwatchError(
                f"no module named {source}; run from its folder, or give a path as file.py:function"
            ) from None
        raise MemwatchError(f"{source} failed on import: {_describe(error, source)}") from None
    builtin = f"{BUILTIN_PACKAGE}."  # the file may be the first to import those
    found = registered[already:]
    return module, [entry for entry in found if not entry.set_up.__module__.startswith(builtin)]


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    name = path.stem.replace(".", "_")
    folder = path.parent
    package: list[str] = []
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        package.insert(0, folder.name)
        folder = folder.parent
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    if package and package[0] not in sys.modules:  # so that its relative imports work
        sys.path.insert(0, str(folder))
        name = ".".join([*package, name])
    while name in sys.modules:  # a file called keras.py must not replace Keras
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which would leave a folder beside the user's file.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _describe(error: BaseException, source: str) -> str:
    if isinstance(error, SystemExit):
        return (
            f"it exited with {error.code!r}; "
            "keep what runs as a script under `if __name__ == '__main__':`"
        )
    message = " ".join(str(error).split())[:300]
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == os.path.realpath(source)]
    place = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {message}{place}; fix that and run again"
