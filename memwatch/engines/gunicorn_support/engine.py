"""gunicorn as an `Engine`."""

from types import ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Work
from memwatch.engines.servers import hook_requests
from memwatch.hook_registry import Hooks

_CLASSES = {
    "gunicorn.workers.sync": "SyncWorker",
    "gunicorn.workers.gthread": "ThreadWorker",
    "gunicorn.workers.base_async": "AsyncWorker",
    "gunicorn.asgi.protocol": "ASGIProtocol",
}
_WSGI_METHODS = ("handle_request", "handle_http2_request")
_ASGI_METHODS = ("_handle_http_request", "_handle_http2_request")


class Gunicorn(Engine):
    modules = tuple(_CLASSES)

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        kind = getattr(module, _CLASSES[module.__name__])
        methods = _ASGI_METHODS if ".asgi." in module.__name__ else _WSGI_METHODS
        hook_requests(kind, methods, _describe, hooks, work.requests)


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    request = next(each for each in arguments if hasattr(each, "method"))
    return request.method, request.path
