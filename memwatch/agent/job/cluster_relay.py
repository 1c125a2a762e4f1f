"""In a driver: passing lines between memwatch and the agents on a running cluster."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.threads import AgentThread
from memwatch.channel import encode_line
from memwatch.engines.protocol import Engine, Relay
from memwatch.model.events import Noted, Relayed
from memwatch.version import __version__

_REPEAT_SECONDS = 0.3


class ClusterRelay(Relay):
    """All workers share one connection to memwatch, so the driver gains only one descriptor."""

    def __init__(self, setup: JobSetup, agent: Agent, engine: Engine) -> None:
        self._agent, self._engine, self._link = agent, engine.name, ChannelLink(setup.address)
        options = replace(setup.options, stop_before_limit=False, checkpoint=None)
        self.join = _joiner(encode_line(replace(setup, options=options)).decode(), engine.name)
        self._has_failed = False

    @property
    def age(self) -> float:
        return self._agent.seconds

    def exchange(self, news: Iterable[tuple[str, str | None]]) -> dict[str, str]:
        answers: dict[str, str] = defaultdict(str)
        with contextlib.suppress(OSError):  # memwatch has gone, and the job goes on
            self._link.send(Relayed("", ""))  # this tells memwatch what the connection is for
            for worker, lines in news:
                self._link.send(Relayed(worker, lines))
            for answer in self._link.received(Relayed):
                answers[answer.worker] += answer.lines
        return answers

    def failed_to_join(self, host: str, cause: str) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        way_out = f"install memwatch {__version__} in the workers' environment"
        way_out = "let that watch end first" if "another memwatch" in cause else way_out
        text = f"{self._engine}'s workers on {host} are not watched ({cause}); {way_out}"
        self._agent.send(Noted(text, urgent=True, is_unseen_work=True))

    def repeat(self, action: Callable[[], bool]) -> None:
        thread = AgentThread()

        def work() -> None:
            while action():
                thread.sleep(_REPEAT_SECONDS)

        thread.start(work)

    def close(self) -> None:
        self._link.flush()
        self._link.close()


def _joiner(setup_line: str, engine: str) -> Callable[..., str]:
    version = __version__

    def join(age: float, context: Any) -> str:
        """It is pickled by value, and uses no name of this module: a worker may lack memwatch."""
        import importlib

        try:
            found = importlib.import_module("memwatch").__version__
            if found != version:
                return f"they have memwatch {found}"
            importlib.import_module("memwatch.agent.job.guest").join(
                setup_line, engine, age, context
            )
        except Exception as error:
            return str(error) or type(error).__name__
        return ""

    return join
