"""Finding the loops of a script that does not use memwatch itself."""

import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.keras_pass import KerasLoops, KerasPass
from memwatch.agent.job.library_calls import running_call
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.training import OptimizerRounds, Training
from memwatch.cells import format_place
from memwatch.explain.user_code import shown_path
from memwatch.frameworks.hooks import Trainer, TrainingPlan
from memwatch.hook_registry import Hooks
from memwatch.units import plural

_MOST_SITES = 64
_CALLS_OF_A_LOOP = 30
_QUICK_SECONDS = 1.0
_TRAINING_CALLS = ("fit", "train_on_batch")

_Key = tuple[str, str, int]


@dataclass
class _Site:
    loop: JobLoop
    called_at: float
    thread: int


@dataclass
class _TrainerRun:
    training: Training
    place: tuple[str, int]
    trainer: Trainer
    has_stepped: bool = False


class LoopFinder:
    """Finds loops. Each line of the user's that keeps calling a model or a function is one."""

    def __init__(self, agent: Agent, hooks: Hooks) -> None:
        self._agent, self._code, self.hooks = agent, agent.code, hooks
        self.forget()

    def forget(self) -> None:
        """A forked child has loops of its own."""
        self._sites: dict[_Key, _Site] = {}
        self._passes: dict[_Key, KerasLoops] = {}
        self._trainings: dict[_Key, Training] = {}
        self._library_calls: dict[tuple[str, int], JobLoop] = {}
        self._busiest: _Site | None = None
        self._epochs_seen: set[_Key] = set()
        self._first_epoch: _Key | None = None
        self._rounds, self._stepped_at = OptimizerRounds(), -1.0
        self._step_began_at = -1.0
        self._training: Training | None = None
        self._loaders: dict[_Key, Training] = {}
        """Those whose passes are epochs, because steps were taken in them."""
        self._runs: dict[int, list[_TrainerRun]] = {}
        """By thread. A callback of one trainer may run another."""

    def on_call(self, what: str, caller: FrameType, unit: str = "call") -> None:
        agent = self._agent
        if agent.is_serving:
            return
        key, now = self._key(_title(unit, what), caller), agent.seconds
        site = self._sites.get(key)
        is_new = site is None
        if site is None:
            if len(self._sites) >= _MOST_SITES:
                self._forget_a_site()
            loop = agent.new_loop(unit, f"{key[0]}{_place(key)}")
            site = self._sites[key] = _Site(loop, now, threading.get_ident())
        elif site.loop.library_call and not site.loop.library_call():
            agent.report_returns()
            agent.restart(site.loop, None)
            is_new, site.loop.library_call, site.loop.within = True, None, None
        if what not in _TRAINING_CALLS:
            self._follow_library_call(site.loop, caller)
        # A trainer counts its own steps, so the calls that are left show its evaluation alone.
        run = None if agent.has_size_tolerance else self._run
        if run and run.trainer.is_learning():
            agent.count(site.loop, 0, sample=False)
            return
        if is_new:
            return
        if self._training and unit == "call" and site.called_at > self._step_began_at:
            self._training.count_steps()  # this line ran in the last step, so it begins the next
        # Several calls in one loop body are one loop, which needs sampling only once.
        busiest = self._busiest or site
        is_covered = (
            now - site.called_at < _QUICK_SECONDS
            and busiest.called_at > site.called_at
            and busiest.loop.count >= site.loop.count
        )
        self._busiest = busiest if is_covered else site
        is_covered |= self._stepped_at > site.called_at and not agent.has_size_tolerance
        site.called_at = now
        site.loop.is_shared |= site.thread != threading.get_ident()
        agent.count(site.loop, sample=not is_covered)

    def on_pass(self, method: str, model: object, caller: FrameType) -> KerasPass | None:
        if self._agent.is_serving:
            return None
        key = self._key(method, caller)
        if key not in self._passes and len(self._passes) < _MOST_SITES:
            self._passes[key] = KerasLoops(self._agent, method, _place(key))
            self._passes[key].batches.library_line = self._passes[key].epochs.library_line = key[1:]
        return KerasPass(self._passes[key], model) if key in self._passes else None

    def on_epoch(self, data: str, caller: FrameType, left: Callable[[], float | None]) -> None:
        key = self._key(data, caller)
        if self._run:
            return
        if key in self._loaders:
            self._loaders[key].epoch_ends()
        elif key == self._first_epoch:  # a loader with persistent workers uses its iterator again
            self._first_epoch, self._agent.first_epoch_left = None, lambda: None
        elif key not in self._epochs_seen and len(self._epochs_seen) < _MOST_SITES:
            self._epochs_seen.add(key)
            # A pass that has begun and has not trained may have been a look at one batch.
            if self._first_epoch or self._agent.first_epoch_left() is None:
                self._first_epoch, self._agent.first_epoch_left = key, left

    def on_step(self, optimizer: int | None, caller: FrameType) -> None:
        agent = self._agent
        if agent.is_serving or self._run:
            return
        key = self._key("an optimizer", caller)
        steps, is_known = self._rounds.add(optimizer or key)
        if not steps:
            return
        if not (is_known and self._training):
            self._training = self._training_at(key)
        training, loader = self._training, self._first_epoch
        if (
            loader
            and training not in self._loaders.values()
            and agent.first_epoch_left() is not None
        ):
            self._first_epoch, self._loaders[loader] = None, training
            training.begin_epochs(agent.first_epoch_left)
        if not training.steps.count:
            found = running_call(caller, self._code)
            training.steps.library_line = _line(found[1]) if found else None
        self._step_began_at, self._stepped_at = self._stepped_at, agent.seconds
        training.take_steps(steps)

    def on_trainer(self, what: str, caller: FrameType, trainer: Trainer) -> None:
        key = self._key(what, caller)
        run = _TrainerRun(self._training_at(key), key[1:], trainer)
        run.training.steps.library_line = run.training.epochs.library_line = run.place
        self._runs.setdefault(threading.get_ident(), []).append(run)

    def on_trainer_step(self, plan: Callable[[], TrainingPlan]) -> None:
        if not (run := self._run) or self._agent.is_serving:
            return
        training = run.training
        if not run.has_stepped:
            run.has_stepped = True
            training.begin(plan())
            calls = self._library_calls.get(run.place)
            training.steps.within = training.epochs.within = calls.number if calls else None
            self._agent.trainer = training.steps, run.trainer.save
            training.begin_epochs(training.planned_share_left)
        self._stepped_at = self._agent.seconds
        self._agent.count(training.steps)

    def on_trainer_epoch(self) -> None:
        if (run := self._run) and run.has_stepped:
            run.training.epoch_ends()

    def on_trainer_end(self, finished: bool) -> None:
        if run := self._run:
            self._runs[threading.get_ident()].pop()
            self._agent.trainer = None
            run.training.end(finished=finished)

    def on_error(self, error: Exception) -> None:
        self._agent.give_up(error)

    @property
    def _run(self) -> _TrainerRun | None:
        running = self._runs.get(threading.get_ident())
        return running[-1] if running else None

    def _training_at(self, key: _Key) -> Training:
        if key not in self._trainings and len(self._trainings) >= _MOST_SITES:
            key = next(reversed(self._trainings))
        if key not in self._trainings:
            self._trainings[key] = Training(self._agent, f"{key[0]}{_place(key)}")
        return self._trainings[key]

    def _follow_library_call(self, loop: JobLoop, caller: FrameType) -> None:
        """A loop within a library call starts again with each call, and the calls are a loop."""
        if not (found := running_call(caller, self._code)):
            return
        agent, call, key = self._agent, found[0], _line(found[1])
        if not call.counter:
            if key not in self._library_calls:
                if len(self._library_calls) >= _MOST_SITES:
                    return
                description = f"calls of a library function{_place(('', *key))}"
                self._library_calls[key] = agent.new_loop("call", description)
            call.counter = self._library_calls[key]
            agent.count(call.counter)
        if not loop.library_call:
            loop.library_call, loop.within = weakref.ref(call), call.counter.number
            loop.library_line = key
            agent.in_library_calls.add(loop)

    def _forget_a_site(self) -> None:
        def worth(key: _Key) -> tuple[bool, float]:
            return self._sites[key].loop.count >= _CALLS_OF_A_LOOP, self._sites[key].called_at

        self._agent.end_loop(self._sites.pop(min(self._sites, key=worth)).loop, forget=True)

    def _key(self, what: str, caller: FrameType) -> _Key:
        frame: FrameType | None = caller
        while frame and not self._code.owns(frame.f_code.co_filename):
            frame = frame.f_back
        return what, *_line(frame or caller)


def _line(frame: FrameType) -> tuple[str, int]:
    return frame.f_code.co_filename, frame.f_lineno


@functools.cache
def _title(unit: str, what: str) -> str:
    return f"{plural(unit)} of {what}"


def _place(key: _Key) -> str:
    return f" at {format_place(shown_path(key[1]), key[2])}"
