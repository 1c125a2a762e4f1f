"""What memwatch needs from an engine."""

from collections import deque
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from memwatch.hook_registry import Hooks

Describe = Callable[[tuple[Any, ...]], tuple[str, str]]
"""Gives a request's method and path, from the arguments of the hooked method."""


class RequestListener(Protocol):
    def begin(self) -> None: ...

    def end(self, describe: Describe, arguments: tuple[Any, ...]) -> None: ...


class Work(NamedTuple):
    """Where an engine reports its units of work."""

    requests: RequestListener
    on_task: Callable[[], None]


class Engine(Protocol):
    """Making an instance must not import it."""

    modules: tuple[str, ...]
    """The modules to hook."""
    hooks_only_children: bool = False
    """Whether ordinary programs import it too. Otherwise its import loads the agent at once."""
    daemons: tuple[str, ...] = ()
    """Parts of the code or the module that its own helpers run. Those are not watched."""

    def role(self, code: str) -> str | None:
        """The name of a process that runs this with -c or -m, if it is one of this engine's."""
        return None

    def logs(self) -> Iterable[deque[Any]]:
        """The capped logs that it keeps in this process."""
        return ()

    def roots(self) -> Iterable[tuple[str, object]]:
        """The user's objects that only the engine refers to, each with a name."""
        return ()

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        """Makes one of its modules, which has been imported, report its units of work."""
