"""The engines that memwatch supports."""

from collections.abc import Sequence
from typing import Any

from memwatch.engines.celery_support.engine import Celery
from memwatch.engines.dask_support.engine import Dask
from memwatch.engines.gunicorn_support.engine import Gunicorn
from memwatch.engines.multiprocessing_support.engine import Multiprocessing
from memwatch.engines.protocol import Engine
from memwatch.engines.ray_support.engine import Ray
from memwatch.engines.torchrun_support.engine import Torchrun
from memwatch.engines.uvicorn_support.engine import Uvicorn
from memwatch.engines.werkzeug_support.engine import Werkzeug
from memwatch.model.processes import Identity

SUPPORTED: tuple[Engine, ...] = (
    *(Multiprocessing(), Gunicorn(), Uvicorn(), Werkzeug()),
    *(Torchrun(), Ray(), Dask(), Celery()),
)
BY_NAME = {engine.name: engine for engine in SUPPORTED if engine.name}
HELPERS = tuple(sign for engine in SUPPORTED for sign in engine.helpers)
DAEMON_SCRIPTS = tuple(path for engine in SUPPORTED for path in engine.daemon_scripts)
PACKAGES = {
    module.partition(".")[0]
    for engine in SUPPORTED
    if not engine.hooks_only_children
    for module in engine.modules
}
"""Those of the engines that run the user's code for it, as a server does."""

hidden_logs: set[int] = set()
"""The ids of the logs that samples leave out. The search for a holder must do the same."""


def logs() -> list[Any]:
    return [log for engine in SUPPORTED for log in engine.logs()]


def roots() -> list[tuple[str, object]]:
    return [root for engine in SUPPORTED for root in engine.roots()]


def role(code: str) -> str | None:
    return next(filter(None, (engine.role(code) for engine in SUPPORTED)), None)


def daemon(role: str, command: Sequence[str]) -> Identity | None:
    return next(filter(None, (engine.daemon(role, command) for engine in SUPPORTED)), None)
