"""Time as the loop, for as long as a job shows no other."""

import _thread
import signal
import sys
import time
from collections.abc import Callable

from memwatch.watching.agent import Agent

_TICK_SECONDS = 0.25
_QUIET_SECONDS = 5.0
_BEATS_OF_A_LOOP = 5
_MODULES_OF_AN_IMPORT = 20
_START_UP_SECONDS = 60


class Timer:
    def __init__(self, agent: Agent, is_importing: Callable[[], bool]) -> None:
        self._agent, self._is_importing = agent, is_importing
        self._clock = agent.clock("second", "seconds, since no loop of Keras or TensorFlow ran")
        self._began: float | None = None
        self._beats_before = self._modules = 0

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
        if self._began is None:
            if not imports and agent.seconds - agent.last_beat > _QUIET_SECONDS:
                self._began, self._beats_before = agent.seconds, agent.beats
                agent.restart(clock, None)
            return
        has_a_loop = agent.beats - self._beats_before >= _BEATS_OF_A_LOOP
        if has_a_loop or (imports and clock.count < _START_UP_SECONDS and not agent.is_explaining):
            self._began = None  # all that was start-up, or a pause
            agent.leave(clock, forget=True)
        elif (passed := int(agent.seconds - self._began) - clock.count) > 0:
            agent.beat(clock, passed)
