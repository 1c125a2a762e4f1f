"""Hearing of a script's loops: Keras's epochs and batches, and calls of models and functions."""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol, TypeVar

Value = TypeVar("Value")

_BATCH_KINDS = {"fit": "train", "evaluate": "test", "predict": "predict"}
_MODEL_METHODS = (*_BATCH_KINDS, "train_on_batch", "test_on_batch", "predict_on_batch", "__call__")
_FUNCTIONS = (
    ("eager.polymorphic_function.polymorphic_function", "Function", "__call__", "a tf.function"),
    ("eager.polymorphic_function.concrete_function", "ConcreteFunction", "__call__", "a graph"),
    ("client.session", "BaseSession", "run", "Session.run"),
)


class Pass(Protocol):
    """One call of `fit`, `evaluate` or `predict`."""

    def begin(self, epochs: int | None, steps: int | None) -> None: ...
    def epoch_begins(self, epoch: int) -> None: ...
    def epoch_ends(self) -> None: ...
    def batch_begins(self) -> None: ...
    def batch_ends(self, outputs: object) -> None: ...
    def end(self, *, finished: bool) -> None: ...


class Listener(Protocol):
    def calling(self, what: str, caller: FrameType) -> None: ...
    def passing(self, method: str, model: object, caller: FrameType) -> Pass | None: ...
    def failed(self, error: Exception) -> None:
        """One of the other methods, or one of a pass's, has raised."""


class _Thread(threading.local):
    """Only the outermost call counts: `fit` calls functions, and a callback may `predict`."""

    inside = False
    kind = ""
    current: Pass | None = None
    callbacks: int | None = None


_thread = _Thread()


def hook_tensorflow(listener: Listener) -> None:
    for module, name, method, what in _FUNCTIONS:
        if kind := getattr(sys.modules.get(f"tensorflow.python.{module}"), name, None):
            _hook_call(kind, method, what, listener)


def hook_keras(keras: Any, listener: Listener) -> None:
    for method in _MODEL_METHODS:
        _hook_call(keras.Model, method, "a model" if method == "__call__" else method, listener)
    hook = functools.partial(_hook_event, keras.callbacks.CallbackList, listener)
    for kind in _BATCH_KINDS.values():
        hook(f"on_{kind}_begin", kind, _begin)
        hook(f"on_{kind}_batch_begin", kind, lambda at, *_: at.batch_begins())
        hook(f"on_{kind}_batch_end", kind, _batch_ends)
    hook("on_epoch_begin", "train", lambda at, _, n=0, *__: at.epoch_begins(n))
    hook("on_epoch_end", "train", lambda at, *_: at.epoch_ends())


def _begin(current: Pass, callbacks: Any, *_: object) -> None:
    parameters = getattr(callbacks, "params", None) or {}
    current.begin(parameters.get("epochs"), parameters.get("steps"))


def _batch_ends(current: Pass, callbacks: object, batch: int = 0, logs: Any = None) -> None:
    current.batch_ends(logs.get("outputs") if _thread.kind == "predict" and logs else None)


def _hook_call(kind: Any, method: str, what: str, listener: Listener) -> None:
    own = vars(kind).get(method)

    @functools.wraps(getattr(kind, method))
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        outermost = not _thread.inside and not _is_symbolic(args)
        finished = False
        try:
            if outermost:
                _contained(listener, listener.calling, what, sys._getframe(1))
                _thread.inside = True
                if method in _BATCH_KINDS:
                    _thread.kind, _thread.callbacks = _BATCH_KINDS[method], None
                    _thread.current = _contained(
                        listener, listener.passing, method, self, sys._getframe(1)
                    )
            # An inherited method is looked up anew, since a subclass may put a mixin before it.
            original = own.__get__(self) if own else getattr(super(kind, self), method)
            value = original(*args, **kwargs)
            finished = True
            return value
        except BaseException as error:
            _hide_our_frame(error)
            raise
        finally:
            if outermost:
                current, _thread.current, _thread.inside = _thread.current, None, False
                if current:
                    _contained(listener, functools.partial(current.end, finished=finished))

    setattr(kind, method, hooked)


def _hook_event(
    kind: Any, listener: Listener, method: str, batches: str, tell: Callable[..., None]
) -> None:
    original, after = getattr(kind, method), method.endswith("_end")

    @functools.wraps(original)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> None:
        current = _thread.current if _thread.kind == batches else None
        if current and _thread.callbacks is None:
            _thread.callbacks = id(self)
        if _thread.callbacks != id(self):
            current = None
        try:
            if current and not after:
                _contained(listener, tell, current, self, *args[:2])
            original(self, *args, **kwargs)
            if current and after:
                _contained(listener, tell, current, self, *args[:2])
        except BaseException as error:
            _hide_our_frame(error)
            raise

    setattr(kind, method, hooked)


def _contained(
    listener: Listener, action: Callable[..., Value], *arguments: object
) -> Value | None:
    try:
        return action(*arguments)
    except Exception as error:
        listener.failed(error)
        return None


def _is_symbolic(args: tuple[Any, ...]) -> bool:
    """Calling a model on Keras's placeholders builds a larger model, which is no loop."""
    first = args[0] if args else None
    first = first[0] if type(first) in (list, tuple) and first else first
    return type(first).__name__ == "KerasTensor"


def _hide_our_frame(error: BaseException) -> None:
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
