"""Reporting the calls of jitted functions to the agent.

A jitted function is a C++ object, and a wrapper around it would change its type. So calls are
heard just after they return: through the hook that JAX has for its NaN checks, or, for a call
that missed JAX's cache, through the function that then fills that cache.
"""

import functools
import sys
from types import FrameType
from typing import Any

from memwatch.frameworks.hooks import Listener, contained, this_thread
from memwatch.hook_registry import hide_our_frame


def hook_jax(listener: Listener) -> None:
    """An unknown version raises AttributeError before anything is changed."""
    api, pjit, core = (sys.modules.get(f"jax._src.{name}") for name in ("api", "pjit", "core"))
    if not (api and pjit and core):
        return
    after_calls, fill_cache = api._post_hook_state, pjit._get_fastpath_data
    is_not_tracing = core.trace_state_clean

    def report(function: object, caller: FrameType) -> None:
        # Each op of jax.numpy is jitted too, and building a model runs hundreds from one line.
        is_an_op = str(getattr(function, "__module__", "")).startswith("jax.")
        if not (is_an_op or this_thread.is_in_call) and is_not_tracing():
            contained(listener, listener.on_call, "a jitted function", caller)

    def after_cached_call(jitted: object, *call: object) -> None:
        report(getattr(jitted, "_fun", jitted), sys._getframe(1))

    @functools.wraps(fill_cache)
    def after_other_call(*args: Any, **kwargs: Any) -> Any:
        try:
            caller = sys._getframe(1)
            report(caller.f_locals.get("fun"), caller)
            return fill_cache(*args, **kwargs)
        except BaseException as error:
            hide_our_frame(error)
            raise

    if after_calls.get_global() is None:  # or the job checks for NaNs
        after_calls.set_global(after_cached_call)
        listener.hooks.add(
            "jax._src.api._post_hook_state",
            lambda: after_calls.get_global() is after_cached_call and after_calls.set_global(None),
        )
    listener.hooks.patch(pjit, "_get_fastpath_data", after_other_call)
