"""Every lasting change that memwatch makes to a job's process, and the way to undo it.

docs/differences.md lists the names of these hooks, and a test compares the two.
"""

import atexit
import functools
import os
import signal
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NamedTuple

_ABSENT = object()


class _Hook(NamedTuple):
    group: "Hooks"
    name: str
    undo: Callable[[], object]


_installed: list[_Hook] = []
# Python cannot remove a fork handler, so it gets two that call these.
_before_fork: list[Callable[[], object]] = []
_in_child: list[Callable[[], object]] = []


class Hooks:
    """A group of hooks that are removed together."""

    def add(self, name: str, undo: Callable[[], object]) -> None:
        """For a hook that the caller has installed through a library's own interface."""
        _installed.append(_Hook(self, name, undo))

    def patch(self, owner: type | ModuleType, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)

        def undo() -> None:
            if vars(owner).get(name) is not value:
                return  # the job has put its own wrapper around ours, and must keep that
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        setattr(owner, name, value)
        self.add(f"{owner.__name__}.{name}", undo)

    def wrap(self, owner: type | ModuleType, name: str, call: Callable[..., Any]) -> None:
        """`call` gets the original function before its arguments. It shows in no traceback."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return call(original, *args, **kwargs)
            except BaseException as error:
                hide_our_frame(error)
                hide_our_frame(error)
                raise

        self.patch(owner, name, staticmethod(wrapper) if isinstance(owner, type) else wrapper)

    def before_fork(self, handler: Callable[[], object]) -> None:
        _before_fork.append(handler)
        self.add("os.register_at_fork", functools.partial(_before_fork.remove, handler))

    def in_forked_child(self, handler: Callable[[], object]) -> None:
        _in_child.append(handler)
        self.add("os.register_at_fork", functools.partial(_in_child.remove, handler))

    def at_exit(self, handler: Callable[[], object]) -> None:
        self.add("atexit.register", functools.partial(atexit.unregister, atexit.register(handler)))

    def on_signal(
        self, number: signal.Signals, handler: Callable[[int, FrameType | None], object]
    ) -> None:
        """Only the main thread can install or remove this one."""
        before = signal.signal(number, handler)
        self.add(number.name, functools.partial(signal.signal, number, before))

    def remove(self) -> None:
        for hook in reversed([hook for hook in _installed if hook.group is self]):
            _installed.remove(hook)
            hook.undo()


lasting = Hooks()
"""The fork handlers of memwatch's modules. They stay, as the modules do."""


def installed() -> list[str]:
    return sorted({hook.name for hook in _installed})


def hide_our_frame(error: BaseException) -> None:
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def _call_all(handlers: list[Callable[[], object]]) -> None:
    for handler in list(handlers):
        handler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=functools.partial(_call_all, _before_fork),
        after_in_child=functools.partial(_call_all, _in_child),
    )
