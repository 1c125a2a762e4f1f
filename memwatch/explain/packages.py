"""Naming the installed package whose native code leaks. Where two could be, none is named."""

import functools
import platform
import re
import shlex
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES

from msgspec.structs import replace

from memwatch.explain.distributions import Distribution, distribution_of
from memwatch.explain.leaks import Cause
from memwatch.explain.line_modules import lines_that_take_its_result, module_of, modules_on_lines
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.user_code import Line, loaded_modules, namespace
from memwatch.model import Leak, Package, Result
from memwatch.units import format_size

_UNNAMED = Distribution("", "", is_compiled=True)
"""Native code that no distribution owns: the user's own, or what a foreign call reaches."""
_FOREIGN_CALLS = ("ctypes", "_ctypes", "cffi", "_cffi_backend")
# Its arrays are the data of most other packages, so it is on nearly every line that calls them.
_ARRAYS = "numpy"
_TARGET = re.compile(r"[^\s:]+:[\w.]+")


def guilty_packages(causes: list[Cause], loop: ExplainedLoop) -> dict[Line, Package]:
    """By the main line of each cause. The causes are those that no Python object holds."""
    by_line = {cause.lines.most_common(1)[0][0]: cause for cause in causes if cause.lines}
    # An extension that loses a reference may have been given the object by a later line.
    involved = {
        line: [line, *(lines_that_take_its_result(line) if _has_objects(cause) else ())]
        for line, cause in by_line.items()
    }
    modules = modules_on_lines({line for lines in involved.values() for line in lines}, loop)
    owner_of = functools.cache(distribution_of)
    packages = {}
    for line, cause in by_line.items():
        innermost = {
            owner_of(allocation.stack[0][0])
            for _, allocation in cause.allocations
            if allocation.stack and allocation.bytes_per_iteration > cause.rate / 20
        }
        suspects = {found for found in innermost if found and found.is_compiled}
        # Native memory that was allocated below a package's own Python code needs no more proof.
        if _has_objects(cause) or innermost != suspects:
            suspects |= _native_owners(m for at in involved[line] for m in modules.get(at, ()))
        if others := {suspect for suspect in suspects if suspect.name != _ARRAYS}:
            suspects = others
        elif suspects and _has_objects(
            cause
        ):  # any extension in this file may have taken the array
            suspects |= _native_owners(_modules_in_file(line[0]))
        if len(suspects) == 1 and (suspect := suspects.pop()) != _UNNAMED:
            packages[line] = Package(suspect.name, suspect.version)
    return packages


def with_next_steps(leaks: list[Leak], result: Result) -> list[Leak]:
    """The first leak of each package says how to find a good release, and what to report."""
    is_target = _TARGET.fullmatch(result.name) and result.unit == "iteration" and not result.job
    target = shlex.quote(result.name) if is_target else "FILE.py:STEP"
    told: set[Package] = set()
    finished = []
    for leak in leaks:
        if package := leak.package:
            command = f"memwatch bisect {target} --package {shlex.quote(package.name)}"
            own = [other for other in leaks if other.package == package]
            report = "" if package in told else _bug_report(package, own, result.unit)
            leak = replace(leak, advice=f"find a release without it: {command}", bug_report=report)
            told.add(package)
        finished.append(leak)
    return finished


def _bug_report(package: Package, leaks: list[Leak], unit: str) -> str:
    rate = format_size(sum(leak.bytes_per_iteration for leak in leaks))
    lines = dict.fromkeys(f"`{leak.sites[0].source}`" for leak in leaks if leak.sites)
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    return (
        f"With {package.name} {package.version} ({system}), memory grows by {rate} per {unit} "
        f"of a loop that runs {' and '.join(lines)}. memwatch found no Python object that holds it."
    )


def _has_objects(cause: Cause) -> bool:
    return any(
        allocation.small_object or not allocation.native for _, allocation in cause.allocations
    )


def _native_owners(names: Iterable[str]) -> set[Distribution]:
    """The distributions with compiled code that these modules belong to."""
    loaded, owners = loaded_modules(), set()
    for name in set(names):
        top = name.partition(".")[0]
        file = namespace(loaded[name]).get("__file__") if name in loaded else None
        if top in _FOREIGN_CALLS:
            owners.add(_UNNAMED)
        elif top in sys.stdlib_module_names or not isinstance(file, str):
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
