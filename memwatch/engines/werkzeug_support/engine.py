"""Werkzeug's server as an `Engine`."""

from types import ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Work
from memwatch.engines.servers import hook_requests
from memwatch.hook_registry import Hooks


class Werkzeug(Engine):
    modules = ("werkzeug.serving",)

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        hook_requests(module.WSGIRequestHandler, ("run_wsgi",), _describe, hooks, work.requests)


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    return arguments[0].command, arguments[0].path
