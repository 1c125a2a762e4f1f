"""Naming the installed package whose native code leaks. Where two could be, none is named."""

import functools
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES

from memwatch.explain.causes import Cause
from memwatch.explain.distributions import Distribution, distribution_of
from memwatch.explain.line_modules import lines_that_take_its_result, module_of, modules_on_lines
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.user_code import Line, loaded_modules, namespace
from memwatch.model import Package

_UNNAMED = Distribution("", "", is_compiled=True)
"""Native code that no distribution owns: the user's own, or what a foreign call reaches."""
_FOREIGN_CALLS = ("ctypes", "_ctypes", "cffi", "_cffi_backend")
# Its arrays are the data of most other packages, so it is on nearly every line that calls them.
_ARRAYS = "numpy"


def native_calls(causes: list[Cause], loop: ExplainedLoop) -> list[tuple[Line, Package | None]]:
    """The main line of each cause, if it calls compiled code, with the package of that code."""
    by_line = {cause.lines.most_common(1)[0][0]: cause for cause in causes if cause.lines}
    # An extension that loses a reference may have been given the object by a later line.
    involved = {
        line: [line, *(lines_that_take_its_result(line) if _has_objects(cause) else ())]
        for line, cause in by_line.items()
    }
    modules = modules_on_lines({line for lines in involved.values() for line in lines}, loop)
    owner_of = functools.cache(distribution_of)
    found = []
    for line, cause in by_line.items():
        innermost = {
            owner_of(allocation.stack[0][0])
            for allocation in cause.allocations
            if allocation.stack and allocation.bytes_per_iteration > cause.rate / 20
        }
        suspects = {owner for owner in innermost if owner and owner.is_compiled}
        # Native memory that was allocated below a package's own Python code needs no more proof.
        if _has_objects(cause) or innermost != suspects:
            suspects |= _native_owners(m for at in involved[line] for m in modules.get(at, ()))
        if others := {suspect for suspect in suspects if suspect.name != _ARRAYS}:
            suspects = others
        elif suspects and _has_objects(cause):  # any extension here may have taken the array
            in_file = _native_owners(_modules_in_file(line[0]))
            # That NumPy made an array is no sign that NumPy keeps it.
            suspects = {_UNNAMED for owner in in_file if owner.name != _ARRAYS}
        named = [Package(suspect.name, suspect.version) for suspect in suspects - {_UNNAMED}]
        if suspects:
            found.append((line, named[0] if named and len(suspects) == 1 else None))
    return found


def who_maps(line: Line | None, loop: ExplainedLoop) -> tuple[str | None, bool]:
    """The one compiled library that a line uses, and whether the line maps memory itself."""
    modules = modules_on_lines([line], loop).get(line, set()) if line else set()
    owners = _native_owners(modules)
    tops = {name.partition(".")[0] for name in modules} - {_ARRAYS}
    # A library of pure Python can have its compiled part in another distribution.
    libraries = [top for top in tops if distribution_of(_file_of(top) or "")]
    return libraries[0] if len(libraries) == 1 else None, "mmap" in modules or _UNNAMED in owners


def _file_of(module: str) -> str | None:
    loaded = loaded_modules().get(module)
    file = namespace(loaded).get("__file__") if loaded else None
    return file if isinstance(file, str) else None


def _has_objects(cause: Cause) -> bool:
    return any(each.small_object or not each.native for each in cause.allocations)


def _native_owners(names: Iterable[str]) -> set[Distribution]:
    """The distributions with compiled code that these modules belong to."""
    owners = set()
    for name in set(names):
        top, file = name.partition(".")[0], _file_of(name)
        if top in _FOREIGN_CALLS:
            owners.add(_UNNAMED)
        elif top in sys.stdlib_module_names or not file:
            continue
        elif owner := distribution_of(file):
            owners.add(owner)
        elif file.endswith(tuple(EXTENSION_SUFFIXES)):
            owners.add(_UNNAMED)
    return {owner for owner in owners if owner.is_compiled}


def _modules_in_file(file: str) -> list[str]:
    scopes = (namespace(module) for module in loaded_modules().values())
    values = (v for scope in scopes if scope.get("__file__") == file for v in list(scope.values()))
    return list(filter(None, map(module_of, values)))
