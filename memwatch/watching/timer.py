"""Time as the loop, for as long as a job shows no other."""

import _thread
import signal
import sys
import time
from collections.abc import Callable

from memwatch.watching.agent import Agent

_TICK_SECONDS = 0.25
_QUIET_SECONDS = 5.0
_MODULES_OF_AN_IMPORT = 20
_START_UP_SECONDS = 60


class Timer:
    def __init__(self, agent: Agent, is_importing: Callable[[], bool]) -> None:
        self._agent, self._is_importing = agent, is_importing
        self._clock = agent.clock("second", "seconds, since no loop of Keras or TensorFlow ran")
        self._began = 0.0
        self._modules = 0

    def start(self) -> None:
        # Not a `threading.Thread`, which the job would find among its own and might wait for.
        _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while self._agent.is_active:
            time.sleep(_TICK_SECONDS)
            self._tick()

    def _tick(self) -> None:
        agent, clock = self._agent, self._clock
        modules_before, self._modules = self._modules, len(sys.modules)
        imports = self._is_importing() or self._modules - modules_before > _MODULES_OF_AN_IMPORT
        is_starting_up = imports and clock.count < _START_UP_SECONDS and not agent.is_explaining
        if not agent.has_stand_in:
            if not imports and agent.seconds - agent.last_beat > _QUIET_SECONDS:
                self._start_over()
        elif is_starting_up:
            self._start_over()
        elif (passed := int(agent.seconds - self._began) - clock.count) or not clock.is_known:
            agent.beat(clock, passed)

    def _start_over(self) -> None:
        self._agent.leave(self._clock, forget=True)
        self._agent.stand_in(self._clock)
        self._began = self._agent.seconds
