"""The Python that runs the measured code: memwatch's own, or the one that `--python` names."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from memwatch.agent.environment import describe_environment
from memwatch.agent.job.command import own_search_path
from memwatch.errors import MemwatchError
from memwatch.frameworks import registry
from memwatch.model import Environment
from memwatch.module_command import module_command, with_agent

_OLDEST_PYTHON = (3, 11)
_ANSWER_SECONDS = 60
_ANSWER = "memwatch-facts:"
# Every Python since 2.7 can run this, so that an old one can say how old it is.
_QUESTION = f"""
import sys
if sys.path[:1] == [""]:
    del sys.path[0]
import json, platform, sysconfig
facts = dict(version=sys.version_info[:3], implementation=platform.python_implementation())
if sys.version_info >= {_OLDEST_PYTHON}:
    from importlib.util import find_spec
    facts["executable"], facts["path"] = sys.executable, sys.path
    facts["abi"] = "%s %s" % (sysconfig.get_config_var("EXT_SUFFIX"), platform.libc_ver()[0])
    facts["modules"] = [name for name in sys.argv[1:] if getattr(find_spec(name), "origin", None)]
print("\\n{_ANSWER}" + json.dumps(facts))
"""


class _Facts(msgspec.Struct):
    version: tuple[int, int, int]
    implementation: str
    executable: str = ""
    path: list[str] = []
    abi: str = ""
    modules: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Interpreter:
    """This one is memwatch's own."""

    executable: str = sys.executable
    version: str = platform.python_version()

    def command(self, module: str) -> list[str]:
        return module_command(module)

    def worker_path(self) -> list[str]:
        return list(sys.path)

    def agent_path(self) -> list[str]:
        """Where the agent in a job is imported from."""
        return own_search_path()

    def has(self, module: str) -> bool:
        return module in sys.modules or bool(getattr(importlib.util.find_spec(module), "origin", 0))

    def environment(self) -> Environment:
        """What is known before any code has run in it."""
        return replace(describe_environment(), python=self.version)

    def require(self, modules: Iterable[str], name: str) -> None:
        for module in modules:
            if not self.has(module):
                raise MemwatchError(
                    f"{name} needs {registry.BY_MODULE[module].title}, which {self.executable} "
                    "does not have; install it there, or run in an environment that has it"
                )


@dataclass(frozen=True, kw_only=True)
class _OtherInterpreter(Interpreter):
    facts: _Facts
    code: str

    def command(self, module: str) -> list[str]:
        return module_command(module, self.executable, self.code)

    def worker_path(self) -> list[str]:
        return with_agent(self.facts.path, self.code)

    def agent_path(self) -> list[str]:
        return self.worker_path()

    def has(self, module: str) -> bool:
        return module in self.facts.modules


def find_interpreter(typed: str | None) -> Interpreter:
    """From a path, a command's name or a virtual environment's folder. None gives our own."""
    if typed is None:
        return Interpreter()
    from memwatch.processes.agent_cache import LIBRARIES, agent_code

    facts = _ask(_program(typed), [*registry.BY_MODULE, *LIBRARIES])
    version = ".".join(map(str, facts.version))
    if facts.version < _OLDEST_PYTHON or facts.implementation != "CPython":
        raise MemwatchError(
            f"--python: {typed} is {facts.implementation} {version}, and memwatch needs CPython "
            f"{'.'.join(map(str, _OLDEST_PYTHON))} or newer; "
            "`memwatch watch -- COMMAND` watches any program from outside"
        )
    code = agent_code(facts.executable, facts.abi, facts.modules)
    return _OtherInterpreter(facts.executable, version, facts=facts, code=str(code))


def _program(typed: str) -> str:
    inside = (os.path.join(typed, *parts) for parts in (("bin", "python"), ("Scripts", "python")))
    # The folder comes first, because `env` is also the name of a command.
    found = next(filter(None, map(shutil.which, (*inside, typed))), None) if typed else None
    if found is None:
        raise MemwatchError(
            f"--python: there is no interpreter at {typed!r}; give one such as .venv/bin/python"
        )
    return os.path.abspath(found)  # following its link would leave the virtual environment


def _ask(program: str, modules: list[str]) -> _Facts:
    try:
        done = subprocess.run(
            [program, "-c", _QUESTION, *modules],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
        for line in done.stdout.splitlines():
            if line.startswith(f"{_ANSWER}{{"):
                return msgspec.json.decode(line.removeprefix(_ANSWER), type=_Facts)
        cause = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1][:200]
    except OSError as error:
        cause = str(error.strerror)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_ANSWER_SECONDS} s"
    raise MemwatchError(
        f"--python: {program} does not run as Python ({cause}); give one such as .venv/bin/python"
    )
