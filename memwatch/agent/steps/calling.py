"""Calling a step so that its body runs, even if the call only returns a coroutine."""

import inspect
from collections.abc import Awaitable
from typing import Any

from memwatch.agent.scenario import Step
from memwatch.errors import MemwatchError


class StepCaller:
    """All the calls of an async step run on one event loop, as they would in a server."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._runner: Any = None
        self._plain: type = type(None)
        """The type of the last result that needed nothing more. It spares most calls the tests."""

    def __call__(self) -> None:
        returned = self._step()
        if type(returned) is self._plain:
            return
        if inspect.isawaitable(returned):
            self._await(returned)
        elif inspect.isasyncgen(returned) or _is_unstarted_generator(returned):
            raise MemwatchError(
                f"the step returned the generator {returned.__qualname__}, whose body has not "  # type: ignore[attr-defined]
                "run; loop over it in the step, or make it once and take one item in each call"
            )
        elif not inspect.isgenerator(returned):
            self._plain = type(returned)

    def close(self) -> None:
        if self._runner:
            self._runner.close()

    def _await(self, awaitable: Awaitable[object]) -> None:
        import asyncio  # only here, because its import would slow the start of every worker

        if self._runner is None:
            if asyncio._get_running_loop():
                getattr(awaitable, "close", lambda: None)()
                raise MemwatchError(
                    "an async step cannot be measured from inside a running event loop; "
                    "call memwatch from plain code, or through asyncio.to_thread"
                )
            self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._runner.get_loop().run_until_complete(awaitable)


def _is_unstarted_generator(value: object) -> bool:
    return inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
