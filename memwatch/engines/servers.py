"""Hooks in WSGI and ASGI servers, around their handling of one request.

The application is never wrapped, so it is the same object as it is unwatched.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from memwatch.engines.protocol import Describe, RequestListener
from memwatch.hook_registry import Hooks, hide_our_frame


def hook_requests(
    kind: type,
    methods: tuple[str, ...],
    describe: Describe,
    hooks: Hooks,
    listener: RequestListener,
) -> None:
    """Each of these methods handles one request. A release may lack some of them."""
    for method in methods:
        if original := vars(kind).get(method):
            hooks.patch(kind, method, _reporting(original, describe, listener))


def _reporting(
    original: Callable[..., Any], describe: Describe, listener: RequestListener
) -> Callable[..., Any]:
    def handle(*args: Any, **kwargs: Any) -> Any:
        listener.begin()
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            listener.end(describe, args)

    async def handle_async(*args: Any, **kwargs: Any) -> Any:
        listener.begin()
        try:
            return await original(*args, **kwargs)
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            listener.end(describe, args)

    is_async = inspect.iscoroutinefunction(original)
    return functools.wraps(original)(handle_async if is_async else handle)
