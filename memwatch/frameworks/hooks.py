"""Wrapping a framework's methods, so that the agent hears of a script's loops."""

import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeVar

from memwatch.hook_registry import Hooks, hide_our_frame

Value = TypeVar("Value")


class Pass(Protocol):
    """One call of a method that runs epochs or batches itself, such as `fit` or `predict`."""

    def begin(self, epochs: int | None, steps: int | None) -> None: ...
    def epoch_begins(self, epoch: int) -> None: ...
    def epoch_ends(self) -> None: ...
    def batch_begins(self) -> None: ...
    def batch_ends(self, outputs: object) -> None: ...
    def end(self, *, finished: bool) -> None: ...


class TrainingPlan(NamedTuple):
    """Where a trainer's counts began, and where they will end if that is known."""

    first_step: int = 0
    last_step: int | None = None
    first_epoch: int = 0
    last_epoch: int | None = None


class Trainer(NamedTuple):
    save: Callable[[Path], None]
    """Writes its checkpoint into an empty folder."""
    is_learning: Callable[[], bool]
    """It is false while the model is evaluated."""


class Listener(Protocol):
    hooks: Hooks

    def on_call(self, what: str, caller: FrameType, unit: str = "call") -> None: ...
    def on_pass(self, method: str, model: object, caller: FrameType) -> Pass | None: ...
    def on_epoch(self, data: str, caller: FrameType, left: Callable[[], float | None]) -> None:
        """A pass over training data has begun. The same `data` and caller mean the same data.

        `left` gives the share that is still to come: 0 if that is unknown, and None after the end.
        """

    def on_step(self, optimizer: int | None, caller: FrameType) -> None:
        """An optimizer, given by its id, takes a step. Without an id, its line stands for it."""

    def on_trainer(self, what: str, caller: FrameType, trainer: Trainer) -> None: ...

    def on_trainer_step(self, plan: Callable[[], TrainingPlan]) -> None:
        """A step is done. The plan is asked for at the first one."""

    def on_trainer_epoch(self) -> None:
        """An epoch is done, with all the job's code for its end."""

    def on_trainer_end(self, finished: bool) -> None: ...

    def on_error(self, error: Exception) -> None:
        """One of the other methods, or a method of a pass, has raised."""


class _ThreadState(threading.local):
    """Only the outermost call counts: `fit` calls functions, and a callback may call `predict`."""

    is_in_call = False
    method = ""
    current_pass: Pass | None = None
    reporter: int | None = None
    """The id of the object that reports the current pass's epochs and batches."""


this_thread = _ThreadState()


def hook_call(
    kind: Any,
    method: str,
    what: str,
    listener: Listener,
    *,
    unit: str = "call",
    is_pass: bool = False,
    ignores: Callable[[tuple[Any, ...]], bool] | None = None,
    after: Callable[[Any, Any, FrameType], None] | None = None,
) -> None:
    """Reports each outermost call of a method, unless `ignores` accepts its arguments.

    `after` is given the object, what its method returned, and the caller.
    """
    own = vars(kind).get(method)

    @functools.wraps(getattr(kind, method))
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        outermost = not this_thread.is_in_call and not (ignores and ignores(args))
        finished = False
        try:
            if outermost:
                contained(listener, listener.on_call, what, sys._getframe(1), unit)
                this_thread.is_in_call = True
                if is_pass:
                    this_thread.method, this_thread.reporter = method, None
                    this_thread.current_pass = contained(
                        listener, listener.on_pass, method, self, sys._getframe(1)
                    )
            # An inherited method is looked up each time, because a subclass may add a mixin.
            original = own.__get__(self) if own else getattr(super(kind, self), method)
            value = original(*args, **kwargs)
            finished = True
            if after and outermost:
                contained(listener, after, self, value, sys._getframe(1))
            return value
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            if outermost:
                ended, this_thread.current_pass = this_thread.current_pass, None
                this_thread.is_in_call = False
                if ended:
                    contained(listener, functools.partial(ended.end, finished=finished))

    listener.hooks.patch(kind, method, hooked)


def hook_return(owner: Any, name: str, listener: Listener, report: Callable[..., None]) -> None:
    """Gives `report` the positional arguments of each call, once that has returned."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        try:
            value = original(*args, **kwargs)
            contained(listener, report, *args)
            return value
        except BaseException as error:
            hide_our_frame(error)
            raise

    listener.hooks.patch(owner, name, hooked)


def hook_trainer(
    kind: Any, method: str, what: str, listener: Listener, save: Callable[[Any, Path], None]
) -> None:
    """For the method that trains. Unlike under `hook_call`, the calls within it are reported."""
    original = getattr(kind, method)

    @functools.wraps(original)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        finished = False
        trainer = Trainer(functools.partial(save, self), sys.modules["torch"].is_grad_enabled)
        try:
            contained(listener, listener.on_trainer, what, sys._getframe(1), trainer)
            value = original(self, *args, **kwargs)
            finished = True
            return value
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            contained(listener, listener.on_trainer_end, finished)

    listener.hooks.patch(kind, method, hooked)


def contained(listener: Listener, action: Callable[..., Value], *arguments: object) -> Value | None:
    """Calls a function of ours, so that its errors do not reach the job."""
    try:
        return action(*arguments)
    except Exception as error:
        listener.on_error(error)
        return None
