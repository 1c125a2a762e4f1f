"""Reporting Keras's calls, epochs and batches to the agent."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from memwatch.frameworks.hooks import (
    Listener,
    Pass,
    contained,
    hook_call,
    hook_return,
    this_thread,
)
from memwatch.hook_registry import hide_our_frame

_EVENT_PREFIXES = {"fit": "train", "evaluate": "test", "predict": "predict"}
_SINGLE_CALLS = ("train_on_batch", "test_on_batch", "predict_on_batch", "__call__")


def hook_keras(keras: Any, listener: Listener) -> None:
    for method in (*_EVENT_PREFIXES, *_SINGLE_CALLS):
        what, is_pass = "a model" if method == "__call__" else method, method in _EVENT_PREFIXES
        hook_call(keras.Model, method, what, listener, is_pass=is_pass, ignores=_is_symbolic)
    hook = functools.partial(_hook_event, keras.callbacks.CallbackList, listener)
    for method, prefix in _EVENT_PREFIXES.items():
        hook(method, f"on_{prefix}_begin", _begin)
        hook(method, f"on_{prefix}_batch_begin", lambda current, *_: current.batch_begins())
        hook(method, f"on_{prefix}_batch_end", _batch_ends)
    hook("fit", "on_epoch_begin", lambda current, _, epoch=0, *__: current.epoch_begins(epoch))
    hook("fit", "on_epoch_end", lambda current, *_: current.epoch_ends())
    if keras.backend.backend() == "tensorflow":  # the others would compile the hook
        _hook_optimizers(keras.optimizers.Optimizer, listener)


def _hook_optimizers(kind: Any, listener: Listener) -> None:
    """Within `fit` or a `tf.function`, this code runs only while the graph is built."""

    def applied(optimizer: object, *_: object) -> None:
        if not this_thread.is_in_call and sys.modules["tensorflow"].executing_eagerly():
            listener.on_step(id(optimizer), sys._getframe())

    hook_return(kind, "apply" if hasattr(kind, "apply") else "apply_gradients", listener, applied)


def _begin(current: Pass, callbacks: Any, *_: object) -> None:
    parameters = getattr(callbacks, "params", None) or {}
    current.begin(parameters.get("epochs"), parameters.get("steps"))


def _batch_ends(current: Pass, callbacks: object, batch: int = 0, logs: Any = None) -> None:
    current.batch_ends(logs.get("outputs") if this_thread.method == "predict" and logs else None)


def _hook_event(
    kind: Any, listener: Listener, method: str, event: str, report: Callable[..., None]
) -> None:
    """Wraps one method of Keras's list of callbacks, which `method` calls."""
    original, reports_after = getattr(kind, event), event.endswith("_end")

    @functools.wraps(original)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> None:
        current = this_thread.current_pass if this_thread.method == method else None
        if current and this_thread.reporter is None:
            this_thread.reporter = id(self)
        if this_thread.reporter != id(self):
            current = None
        try:
            if current and not reports_after:
                contained(listener, report, current, self, *args[:2])
            original(self, *args, **kwargs)
            if current and reports_after:
                contained(listener, report, current, self, *args[:2])
        except BaseException as error:
            hide_our_frame(error)
            raise

    listener.hooks.patch(kind, event, hooked)


def _is_symbolic(args: tuple[Any, ...]) -> bool:
    """Calling a model on Keras's placeholders builds a larger model, and is not a loop."""
    first = args[0] if args else None
    first = first[0] if type(first) in (list, tuple) and first else first
    return type(first).__name__ == "KerasTensor"
