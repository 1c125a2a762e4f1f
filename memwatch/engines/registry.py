"""The engines that memwatch supports."""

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


def role(code: str) -> str | None:
    return next(filter(None, (engine.role(code) for engine in SUPPORTED)), None)
