"""Finding the loops of a script that does not use memwatch itself."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.keras_pass import KerasLoops, KerasPass
from memwatch.agent.job.loop import JobLoop
from memwatch.cells import format_place
from memwatch.explain.user_code import shown_path
from memwatch.hook_registry import Hooks
from memwatch.units import plural

_MOST_SITES = 64
_CALLS_OF_A_LOOP = 30
_QUICK_SECONDS = 1.0

_Key = tuple[str, str, int]


@dataclass
class _Site:
    loop: JobLoop
    called_at: float
    thread: int


class LoopFinder:
    """Finds loops. Each line of the user's that keeps calling a model or a function is one."""

    def __init__(self, agent: Agent, hooks: Hooks) -> None:
        self._agent, self._code, self.hooks = agent, agent.code, hooks
        self.forget()

    def forget(self) -> None:
        """A forked child has loops of its own."""
        self._sites: dict[_Key, _Site] = {}
        self._passes: dict[_Key, KerasLoops] = {}
        self._busiest: _Site | None = None
        self._epochs_seen: set[_Key] = set()
        self._first_epoch: _Key | None = None

    def on_call(self, what: str, caller: FrameType, unit: str = "call") -> None:
        if self._agent.is_serving:
            return
        key, now = self._key(_title(unit, what), caller), self._agent.seconds
        site = self._sites.get(key)
        if site is None:
            if len(self._sites) >= _MOST_SITES:
                self._forget_a_site()
            loop = self._agent.new_loop(unit, f"{key[0]}{_place(key)}")
            self._sites[key] = _Site(loop, now, threading.get_ident())
            return
        # Several calls in one loop body are one loop, which needs sampling only once.
        busiest = self._busiest or site
        is_covered = (
            now - site.called_at < _QUICK_SECONDS
            and busiest.called_at > site.called_at
            and busiest.loop.count >= site.loop.count
        )
        site.called_at = now
        site.loop.is_shared |= site.thread != threading.get_ident()
        self._busiest = busiest if is_covered else site
        self._agent.count(site.loop, sample=not is_covered)

    def on_pass(self, method: str, model: object, caller: FrameType) -> KerasPass | None:
        if self._agent.is_serving:
            return None
        key = self._key(method, caller)
        if key not in self._passes and len(self._passes) < _MOST_SITES:
            self._passes[key] = KerasLoops(self._agent, method, _place(key))
        return KerasPass(self._passes[key], model) if key in self._passes else None

    def on_epoch(self, data: str, caller: FrameType, left: Callable[[], float | None]) -> None:
        key = self._key(data, caller)
        if key == self._first_epoch:  # a loader with persistent workers uses its iterator again
            self._first_epoch, self._agent.first_epoch_left = None, lambda: None
        elif key not in self._epochs_seen and len(self._epochs_seen) < _MOST_SITES:
            self._epochs_seen.add(key)
            if self._agent.first_epoch_left() is None:  # or this one runs within another
                self._first_epoch, self._agent.first_epoch_left = key, left

    def on_error(self, error: Exception) -> None:
        self._agent.give_up(error)

    def _forget_a_site(self) -> None:
        def worth(key: _Key) -> tuple[bool, float]:
            return self._sites[key].loop.count >= _CALLS_OF_A_LOOP, self._sites[key].called_at

        self._agent.end_loop(self._sites.pop(min(self._sites, key=worth)).loop, forget=True)

    def _key(self, what: str, caller: FrameType) -> _Key:
        frame: FrameType | None = caller
        while frame and not self._code.owns(frame.f_code.co_filename):
            frame = frame.f_back
        frame = frame or caller
        return what, frame.f_code.co_filename, frame.f_lineno


@functools.cache
def _title(unit: str, what: str) -> str:
    return f"{plural(unit)} of {what}"


def _place(key: _Key) -> str:
    return f" at {format_place(shown_path(key[1]), key[2])}"
