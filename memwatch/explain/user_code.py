"""Which code is the user's. Only those lines are named in an explanation."""

import _thread
import ast
import functools
import gc
import importlib.machinery
import linecache
import os
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, ModuleType

from memwatch.cells import cell_name
from memwatch.engines.pickled_code import UNNAMED_FILE, with_its_file
from memwatch.explain import containers
from memwatch.explain.distributions import distribution_of
from memwatch.frameworks import registry
from memwatch.frameworks.objects import FrameworkObjects
from memwatch.model import Site

Line = tuple[str, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SCENARIOS = f"{_PACKAGE}scenarios{os.sep}"
# These stand between the user's call and what it calls.
_WRAPPERS = tuple(
    _PACKAGE + path.replace("/", os.sep)
    for path in (
        "frameworks/hooks.py",
        "frameworks/jax_support/hooks.py",
        "frameworks/keras_support/hooks.py",
        "frameworks/torch_support/hooks.py",
        "agent/timeline/spans.py",
    )
)
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_FEW_INSTANCES = 16


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(_SCENARIOS)


class UserCode:
    """Whatever is not installed, plus the package that the step comes from even if it is."""

    def __init__(self, step: object) -> None:
        paths = sysconfig.get_paths()
        libraries = {
            paths["stdlib"],
            paths["platstdlib"],
            paths["scripts"],
            *site.getsitepackages(),
        }
        self._libraries = tuple(folder + os.sep for folder in libraries)
        self._own = (_SCENARIOS, *self._installed_home(step))
        self._owned: dict[str, bool] = {}
        self._tracing: dict[str, bool] = {}

    def owns(self, file: str) -> bool:
        if file not in self._owned:
            self._owned[file] = file.startswith(self._own) or (
                self._is_outside_libraries(file) and not distribution_of(file)
            )
        return self._owned[file]

    def fingerprinted_line(self, stack: Iterable[Line]) -> Line | None:
        """Like `charge`, but it takes a distribution on PYTHONPATH too, as saved baselines did."""
        return self._nearest(stack, lambda f: self.owns(f) or self._is_outside_libraries(f))

    def modules(self) -> dict[str, ModuleType]:
        """Each under its first name: multiprocessing lists `__main__` as `__mp_main__` too."""
        named: dict[int, tuple[str, ModuleType]] = {}
        for name, module in loaded_modules().items():
            if self.owns(_file_of(module) or ("<stdin>" if name == "__main__" else "")):
                named.setdefault(id(module), (name, module))
        return dict(named.values())

    def running_frames(self) -> Iterator[tuple[str, object]]:
        """The user's functions that are under way on any thread, each with a name."""
        for stack in _stacks().values():
            yield from _named(frame for frame in stack if self.owns(frame.f_code.co_filename))

    def library_frames(self, *, of_this_thread: bool) -> Iterator[tuple[str, object]]:
        """Those of libraries. The outermost come first, because they stay from walk to walk."""
        for thread, stack in _stacks().items():
            if of_this_thread or thread != _thread.get_ident():
                yield from _named(f for f in reversed(stack) if not self.owns(f.f_code.co_filename))

    def instances(self) -> Iterator[tuple[str, object]]:
        """Of the classes that have only a few, since compiled code may be all that holds one."""
        tracked = gc.get_objects()  # before `by_type` is made, or that would be in a cycle
        by_type = defaultdict(list)
        for value in tracked:
            by_type[id(type(value))].append(value)
        found = []
        for values in (values for values in by_type.values() if len(values) <= _FEW_INSTANCES):
            classes = containers.class_dicts(type(values[0]))
            if files := {code.co_filename for each in classes for code in containers.methods(each)}:
                found.append(
                    (not any(map(self.owns, files)), containers.type_name(values[0]), values)
                )
        for _, name, values in sorted(found, key=lambda entry: entry[:2]):  # the user's are first
            yield from ((f"<{name}>", value) for value in values)

    def charge(self, stack: Iterable[Line]) -> Line | None:
        """The user's line nearest to an allocation. `stack` has the innermost frame first."""
        return self._nearest(stack, self.owns)

    def _nearest(self, stack: Iterable[Line], counts: Callable[[str], bool]) -> Line | None:
        nearest = None
        tracing = False
        for line in map(with_its_file, stack):
            if is_ours(line[0]) and line[0] not in _WRAPPERS:
                break
            tracing = tracing or self._is_tracing_file(line[0])
            # A traced body runs only because of the call outside it, which is what to fix.
            if (nearest is None or tracing) and counts(line[0]):
                nearest, tracing = line, False
        return nearest

    def _is_tracing_file(self, file: str) -> bool:
        if file not in self._tracing:
            self._tracing[file] = FrameworkObjects().is_tracing_file(file)
        return self._tracing[file]

    def _is_outside_libraries(self, file: str) -> bool:
        if not file or is_ours(file) or registry.owns_file(file):
            return False
        if file.startswith("<"):
            return file in linecache.cache or file in ("<stdin>", UNNAMED_FILE)
        installed = any(part in _LIBRARY_FOLDERS for part in file.split(os.sep))
        return not (installed or file.startswith(self._libraries) or file.endswith(".pyx"))

    def _installed_home(self, step: object) -> list[str]:
        package = str(getattr(step, "__module__", "")).partition(".")[0]
        if package in sys.stdlib_module_names or not package.isidentifier():
            return []
        if package in sys.modules:
            file = _file_of(sys.modules[package])
        else:  # one that is about to be run with -m
            file = getattr(importlib.machinery.PathFinder.find_spec(package), "origin", None)
        if not file or is_ours(file) or registry.owns_file(file):
            return []
        return [file.removesuffix("__init__.py")]


def _stacks() -> dict[int, list[FrameType]]:
    stacks: dict[int, list[FrameType]] = defaultdict(list)
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        while frame:
            if not is_ours(frame.f_code.co_filename):
                stacks[thread].append(frame)
            frame = frame.f_back
    return stacks


def _named(frames: Iterable[FrameType]) -> Iterator[tuple[str, object]]:
    return ((f"{f.f_code.co_qualname}()", f) for f in frames if f.f_code.co_name != "<module>")


def loaded_modules() -> dict[str, ModuleType]:
    # By type alone: asking a lazy module anything would import it.
    return {
        name: module
        for name, module in list(sys.modules.items())
        if type.__subclasscheck__(ModuleType, type(module))
    }


def namespace(module: ModuleType) -> dict[str, object]:
    names: dict[str, object] = vars(ModuleType)["__dict__"].__get__(module)
    return names


def site_at(line: Line, bytes_per_iteration: float) -> Site:
    file, number = line
    return Site(
        file=shown_path(file),
        line=number,
        bytes_per_iteration=bytes_per_iteration,
        function=_function_at(file, number),
        source=linecache.getline(file, number).strip()[:200],
    )


def _file_of(module: ModuleType) -> str | None:
    file = namespace(module).get("__file__")
    return file if isinstance(file, str) else None


def shown_path(file: str) -> str:
    """Relative to the current folder where it lies below it. A notebook's cell has its name."""
    return cell_name(file) or file.removeprefix(os.path.join(os.getcwd(), ""))


def _function_at(file: str, number: int) -> str:
    return ".".join(name for name, first, last in _definitions(file) if first <= number <= last)


def parsed(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=32)
def _definitions(file: str) -> list[tuple[str, int, int]]:
    return [
        (node.name, node.lineno, node.end_lineno or node.lineno)
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
