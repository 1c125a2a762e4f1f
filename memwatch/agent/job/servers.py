"""Hooks in WSGI and ASGI servers, around their handling of one request.

The application is never wrapped, so it is the same object as it is unwatched.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from memwatch.frameworks.hooks import hide_our_frame

Describe = Callable[[tuple[Any, ...]], tuple[str, str]]
"""Gives a request's method and path, from the arguments of the hooked method."""


class RequestListener(Protocol):
    def begin(self) -> None: ...

    def end(self, describe: Describe, arguments: tuple[Any, ...]) -> None: ...


def _gunicorn_request(arguments: tuple[Any, ...]) -> tuple[str, str]:
    request = next(each for each in arguments if hasattr(each, "method"))
    return request.method, request.path


def _uvicorn_request(arguments: tuple[Any, ...]) -> tuple[str, str]:
    scope = arguments[0].scope
    # Starlette and FastAPI leave the route that matched in the scope.
    return scope["method"], getattr(scope.get("route"), "path", None) or scope["path"]


def _werkzeug_request(arguments: tuple[Any, ...]) -> tuple[str, str]:
    return arguments[0].command, arguments[0].path


_GUNICORN = ("handle_request", "handle_http2_request"), _gunicorn_request
HOOKS: dict[str, tuple[str, tuple[str, ...], Describe]] = {
    "gunicorn.workers.sync": ("SyncWorker", *_GUNICORN),
    "gunicorn.workers.gthread": ("ThreadWorker", *_GUNICORN),
    "gunicorn.workers.base_async": ("AsyncWorker", *_GUNICORN),
    "gunicorn.asgi.protocol": (
        "ASGIProtocol",
        ("_handle_http_request", "_handle_http2_request"),
        _gunicorn_request,
    ),
    **{
        f"uvicorn.protocols.http.{name}_impl": (
            "RequestResponseCycle",
            ("run_asgi",),
            _uvicorn_request,
        )
        for name in ("h11", "httptools", "zttp", "zttp_h2")
    },
    "werkzeug.serving": ("WSGIRequestHandler", ("run_wsgi",), _werkzeug_request),
}
"""For each module: its class, the methods that handle a request, and how to describe one."""


def hook_server(listener: RequestListener, module: ModuleType) -> None:
    name, methods, describe = HOOKS[module.__name__]
    kind = getattr(module, name)
    for method in methods:
        if original := vars(kind).get(method):
            setattr(kind, method, _reporting(original, describe, listener))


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
