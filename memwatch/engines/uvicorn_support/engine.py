"""uvicorn as an `Engine`."""

from types import ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Work
from memwatch.engines.servers import hook_requests
from memwatch.hook_registry import Hooks

_PARSERS = ("h11", "httptools", "zttp", "zttp_h2")


class Uvicorn(Engine):
    modules = tuple(f"uvicorn.protocols.http.{parser}_impl" for parser in _PARSERS)

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        hook_requests(module.RequestResponseCycle, ("run_asgi",), _describe, hooks, work.requests)


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    scope = arguments[0].scope
    # Starlette and FastAPI leave the route that matched in the scope.
    return scope["method"], getattr(scope.get("route"), "path", None) or scope["path"]
