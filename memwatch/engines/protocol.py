"""What memwatch needs from an engine, and what it offers to one."""

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from memwatch.hook_registry import Hooks
from memwatch.model.events import Event
from memwatch.model.processes import Identity

Describe = Callable[[tuple[Any, ...]], tuple[str, str]]
"""Gives a request's method and path, or "" and a task's name, from the hooked call's arguments."""


class RequestListener(Protocol):
    def begin(self) -> None: ...

    def end(self, describe: Describe, arguments: tuple[Any, ...]) -> None: ...


class ObjectStore(Protocol):
    """Where an engine keeps the data that the process has handles to."""

    handle_type: type
    bytes_per_handle: int
    """The mean at the latest reading."""
    size: int | None

    def read(self) -> int | None:
        """The bytes that this process owns in it."""


class Relay(Protocol):
    """In a driver: the way between memwatch and the agents on a running cluster."""

    join: Callable[..., str]
    """It is pickled by value, and called in a worker with the job's age and a context.

    There it calls the engine's `host`. It returns why it could not, or an empty string.
    """

    @property
    def age(self) -> float: ...

    def exchange(self, news: Iterable[tuple[str, str | None]]) -> dict[str, str]:
        """Takes the lines of each worker, or None at its end. Returns the lines for workers."""

    def failed_to_join(self, host: str, cause: str) -> None: ...

    def repeat(self, action: Callable[[], bool]) -> None:
        """Calls it a few times a second on a thread of memwatch's, until it returns False."""

    def close(self) -> None: ...


class Work(NamedTuple):
    """Where an engine reports what it knows."""

    requests: RequestListener
    on_task: Callable[[], None]
    """For tasks that have no name, and whose end cannot be seen."""
    tasks: RequestListener
    identify: Callable[[Identity, str | None], None]
    """Takes news about the process, and its role. It is cheap to repeat the last call."""
    send: Callable[[Event], None]
    add_store: Callable[[ObjectStore], None]
    open_relay: Callable[["Engine"], Relay]


class Guest(Protocol):
    """The agent in a worker of a running cluster."""

    work: Work
    has_left: bool

    def watch(self, post: Callable[[], None] = ...) -> None:
        """Starts it. `post` is called a few times a second, and after its last event."""

    def exchange(self, requests: str) -> str:
        """Takes the lines from memwatch, and returns those for it."""

    def saw_foreign_task(self) -> None: ...

    def leave(self) -> None:
        """It soon removes itself, and sets `has_left`."""


class Engine(Protocol):
    """Making an instance must not import it."""

    name: str = ""
    modules: tuple[str, ...] = ()
    """The modules to hook."""
    hooks_only_children: bool = False
    """Whether ordinary programs import it too. Otherwise its import loads the agent at once."""
    helpers: tuple[str, ...] = ()
    """Parts of the code or the module that its trivial helpers run. Those are not watched."""
    daemon_scripts: tuple[str, ...] = ()
    """The ends of the paths of the scripts that get no agent, and are watched from outside."""
    orderly_exit_codes: tuple[int, ...] = ()
    """Beside 0, those with which it ends a worker that has not failed."""

    def role(self, code: str) -> str | None:
        """The name of a process that runs this with -c or -m, if it is one of this engine's."""
        return None

    def daemon(self, role: str, command: Sequence[str]) -> Identity | None:
        """Who the process is, if it is one of the engine's own."""
        return None

    def logs(self) -> Iterable[Any]:
        """The deques with a maxlen, and the functools caches, that it fills in this process."""
        return ()

    def roots(self) -> Iterable[tuple[str, object]]:
        """The user's objects that only the engine refers to, each with a name."""
        return ()

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        """Makes one of its modules, which has been imported, report its units of work."""
        return None

    def host(self, guest: Guest, context: Any) -> None:
        """In a worker of a running cluster: connects the agent to the engine's own channel."""
        return None
