"""The Hugging Face `Trainer` as a `Framework`. It gets no callback, which the job could see."""

import contextlib
import functools
import math
from pathlib import Path
from types import ModuleType
from typing import Any

from memwatch.frameworks.hooks import Listener, TrainingPlan, hook_return, hook_trainer
from memwatch.frameworks.protocol import Framework


class Transformers(Framework):
    title = "Trainer.train"
    modules = ("transformers.trainer",)

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        def epoch_ends(handler: Any, *_: object) -> None:
            listener.on_trainer_epoch()

        def step_ends(handler: Any, settings: object, state: Any, *_: object) -> None:
            listener.on_trainer_step(functools.partial(_plan, state))

        hook_return(module.CallbackHandler, "on_step_end", listener, step_ends)
        hook_return(module.CallbackHandler, "on_epoch_end", listener, epoch_ends)
        hook_trainer(module.Trainer, "train", self.title, listener, _save)


def _plan(state: Any) -> TrainingPlan:
    # After a step, `epoch` is the share of all epochs that is done, up to and including it.
    first_epoch = math.ceil(state.epoch or 1) - 1
    return TrainingPlan(state.global_step - 1, state.max_steps, first_epoch, state.num_train_epochs)


def _save(trainer: Any, folder: Path) -> None:
    settings = trainer.args
    if settings.world_size > 1:
        raise RuntimeError("all ranks would have to save it together")
    needed = {"output_dir": str(folder), "save_only_model": False, "push_to_hub": False}
    with contextlib.ExitStack() as restoring:
        for name, value in needed.items():
            restoring.callback(setattr, settings, name, getattr(settings, name, False))
            setattr(settings, name, value)
        trainer._save_checkpoint(trainer.model_wrapped, None)
