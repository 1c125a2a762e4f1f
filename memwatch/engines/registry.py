"""The engines that memwatch supports."""

from collections import deque
from typing import Any

from memwatch.engines.gunicorn_support.engine import Gunicorn
from memwatch.engines.multiprocessing_support.engine import Multiprocessing
from memwatch.engines.protocol import Engine
from memwatch.engines.uvicorn_support.engine import Uvicorn
from memwatch.engines.werkzeug_support.engine import Werkzeug

SUPPORTED: tuple[Engine, ...] = (Multiprocessing(), Gunicorn(), Uvicorn(), Werkzeug())
DAEMONS = tuple(sign for engine in SUPPORTED for sign in engine.daemons)
PACKAGES = {
    module.partition(".")[0]
    for engine in SUPPORTED
    if not engine.hooks_only_children
    for module in engine.modules
}
"""Those of the engines that run the user's code for it, as a server does."""


hidden_logs: set[int] = set()
"""The ids of the logs that samples leave out. The search for a holder must do the same."""


def logs() -> list[deque[Any]]:
    return [log for engine in SUPPORTED for log in engine.logs()]


def roots() -> list[tuple[str, object]]:
    return [root for engine in SUPPORTED for root in engine.roots()]


def role(code: str) -> str | None:
    return next(filter(None, (engine.role(code) for engine in SUPPORTED)), None)
