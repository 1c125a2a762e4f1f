"""The changes that hooks make to a framework, kept so that a detaching agent can undo them."""

from collections.abc import Callable
from typing import Any

_ABSENT = object()
_undo_steps: list[Callable[[], object]] = []


def patch(owner: Any, name: str, value: object) -> None:
    """Sets an attribute of a class or a module."""
    before = vars(owner).get(name, _ABSENT)

    def undo() -> None:
        if vars(owner).get(name) is not value:
            return  # the job has put its own wrapper around ours, and must keep that
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)

    setattr(owner, name, value)
    on_undo(undo)


def on_undo(step: Callable[[], object]) -> None:
    """For a hook that is not an attribute."""
    _undo_steps.append(step)


def undo_all() -> None:
    while _undo_steps:
        _undo_steps.pop()()
