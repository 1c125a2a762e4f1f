"""Running a script or a module as `python` itself would."""

import builtins
import contextlib
import importlib.machinery
import os
import runpy
import sys
import zipimport
from types import ModuleType

from msgspec import Struct


class Script(Struct, frozen=True):
    target: str
    arguments: list[str]
    is_module: bool = False

    @property
    def name(self) -> str:
        return f"-m {self.target}" if self.is_module else self.target

    def run(self, modules_before: set[str], python_flags: tuple[str, ...]) -> None:
        """`modules_before` are those that were loaded before memwatch was."""
        path = os.path.abspath(self.target)
        is_bundle = not self.is_module and (os.path.isdir(path) or _is_zip(path))
        folder = os.path.dirname(os.path.realpath(path))
        folder = os.getcwd() if self.is_module else path if is_bundle else folder
        if is_bundle or not sys.flags.safe_path:
            sys.path.insert(0, folder)
            unshadow(folder, modules_before)
        sys.argv = ["-m" if self.is_module else self.target, *self.arguments]
        sys.orig_argv[1:] = [*python_flags, *["-m"] * self.is_module, self.target, *self.arguments]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        if self.is_module or is_bundle:
            # What `python -m` calls. `runpy.run_module` would take `__main__` away at the end.
            run = runpy._run_module_as_main  # type: ignore[attr-defined]
            run(self.target if self.is_module else "__main__", self.is_module)
            return
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _is_zip(path: str) -> bool:
    with contextlib.suppress(zipimport.ZipImportError):
        return not path.endswith(".py") and bool(zipimport.zipimporter(path))
    return False


def unshadow(folder: str, modules_before: set[str]) -> None:
    """The script must get a `random.py` beside it, although memwatch has imported the real one."""
    packages = {name.partition(".")[0] for name in sys.modules.keys() - modules_before}
    for package in packages - {"memwatch", *sys.builtin_module_names}:
        spec = importlib.machinery.PathFinder.find_spec(package, [folder])
        if spec and spec.origin and not importlib.machinery.FrozenImporter.find_spec(package):
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
