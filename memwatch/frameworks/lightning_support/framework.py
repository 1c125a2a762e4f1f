"""Lightning as a `Framework`. Its trainer gets no callback, which the job could see."""

import functools
import math
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from memwatch.frameworks.hooks import (
    Listener,
    TrainingPlan,
    hook_call,
    hook_return,
    hook_trainer,
    this_thread,
)
from memwatch.frameworks.protocol import Framework


class Lightning(Framework):
    title = "Trainer.fit"
    modules = ("lightning.pytorch", "pytorch_lightning")

    def hook_loops(self, module: ModuleType, listener: Listener) -> None:
        loops = sys.modules.get(f"{module.__name__}.loops", module)
        fit, epoch = loops._FitLoop, loops._TrainingEpochLoop
        start = latest = batches = 0

        def fit_begins(loop: Any) -> None:
            nonlocal start, latest, batches
            start = latest = loop.trainer.global_step
            batches = 0

        def batch_ends(loop: Any, *_: object) -> None:
            nonlocal latest, batches
            batches += 1
            # It rises once for each optimizer, and not at all while gradients accumulate.
            if loop.trainer.global_step != latest:
                latest = loop.trainer.global_step
                listener.on_trainer_step(functools.partial(_plan, loop.trainer, start, batches))

        hook_return(fit, "on_run_start", listener, fit_begins)
        hook_return(epoch, "on_advance_end", listener, batch_ends)
        hook_return(fit, "on_advance_end", listener, lambda _: listener.on_trainer_epoch())
        hook_trainer(fit, "run", self.title, listener, _save)
        hook_call(module.Trainer, "predict", "predict", listener, is_pass=True)
        hook_return(loops._PredictionLoop, "_predict_step", listener, _predicted)


def _predicted(loop: Any, *_: object) -> None:
    """As under Keras, the outputs that `predict` gathers in order to return them have a cap."""
    if not (current := this_thread.current_pass):
        return
    if loop.batch_progress.current.completed == 1:
        batches = sum(loop.max_batches)
        current.begin(None, batches if math.isfinite(batches) else None)
    current.batch_begins()
    current.batch_ends(next((outputs[-1] for outputs in loop._predictions if outputs), None))


def _plan(trainer: Any, start: int, batches: int) -> TrainingPlan:
    """The first step took that many batches, and began with `global_step` at `start`."""
    optimizers, epochs = trainer.global_step - start, trainer.max_epochs
    epochs = epochs if epochs and epochs > 0 else None
    if trainer.lightning_module.automatic_optimization:
        batches = trainer.accumulate_grad_batches
    ends = [math.ceil(trainer.max_steps / optimizers)] if trainer.max_steps > 0 else []
    if epochs and math.isfinite(trainer.num_training_batches):
        ends.append(epochs * math.ceil(trainer.num_training_batches / batches))
    if trainer.max_steps > 0 and min(ends) == ends[0]:
        epochs = None  # it is not what ends the job
    return TrainingPlan(start // optimizers, min(ends, default=None), trainer.current_epoch, epochs)


def _save(loop: Any, folder: Path) -> None:
    trainer = loop.trainer
    if trainer.world_size > 1:
        raise RuntimeError("all ranks would have to save it together")
    name = f"epoch={trainer.current_epoch}-step={trainer.global_step}.ckpt"
    trainer.save_checkpoint(folder / name, weights_only=False)
