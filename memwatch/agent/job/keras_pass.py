"""The epochs and batches of one `fit`, `evaluate` or `predict`, as loops."""

import weakref
from typing import Any

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.exiting import exit_job
from memwatch.agent.timeline import spans
from memwatch.frameworks.objects import FrameworkObjects
from memwatch.model import Cap

# With this many short epochs, their batches need no samples.
_AMPLE_EPOCHS, _SHORT_EPOCH_SECONDS = 30, 60.0
_BATCHES_AFTER_SECONDS = 10.0
_TENSOR_OBJECT_BYTES = 300


class KerasLoops:
    """The loops for one place in the script, which each pass from there starts again."""

    def __init__(self, agent: Agent, method: str, place: str) -> None:
        self.agent, self.method = agent, method
        self.epochs = agent.new_loop("epoch", f"epochs of {method}{place}")
        self.batches = agent.new_loop("batch", f"batches of {method}{place}")
        self.epochs.trains, self.has_run = True, False


class KerasPass:
    def __init__(self, loops: KerasLoops, model: Any, *, with_spans: bool = True) -> None:
        self._with_spans = with_spans
        self._agent, self._method = loops.agent, loops.method
        self._epochs, self._batches = loops.epochs, loops.batches
        self._model = self._epochs.model = self._batches.model = weakref.ref(model)
        stride = getattr(model, "steps_per_execution", None)
        self._stride = stride if isinstance(stride, int) and stride > 0 else 1
        self._planned_epochs: int | None = None
        self._steps: int | None = None
        self._epochs_begun = self._batches_begun = 0
        self._began = self._batches_from = self._agent.seconds
        self._counts_batches = False
        self._output_bytes = 0
        self._is_in_first_epoch = False
        self._is_first_fit, loops.has_run = loops.method == "fit" and not loops.has_run, True

    def begin(self, epochs: int | None, steps: int | None) -> None:
        self._planned_epochs, self._steps = epochs, steps
        self._begin_span(self._method, "keras")
        if self._method == "fit":
            if self._agent.has_stopped:
                exit_job()
            self._epochs.stop = self._batches.stop = self._stop_training

    def epoch_begins(self, epoch: int) -> None:
        self._epochs_begun += 1
        self._is_in_first_epoch = self._is_first_fit and self._epochs_begun == 1
        if self._is_in_first_epoch:
            self._agent.first_epoch_left = self._first_epoch_left
        if self._epochs_begun == 1:
            self._planned_epochs = self._planned_epochs and self._planned_epochs - epoch
            self._agent.restart(self._epochs, self._planned_epochs)
            self._epochs.steps, self._epochs.first = 0, epoch
            self._agent.count(self._epochs, 0)
        is_ample = (self._planned_epochs or 0) >= _AMPLE_EPOCHS
        if self._epochs_begun == 1 and is_ample:
            self._batches_from += _BATCHES_AFTER_SECONDS
        elif self._epochs_begun == 2:
            # The first epoch fills a dataset's cache, so the batches are counted again.
            self._agent.end_loop(self._batches, forget=True)
            self._counts_batches = False
            is_short = self._agent.seconds - self._began < _SHORT_EPOCH_SECONDS
            self._batches_from = float("inf") if is_ample and is_short else 0.0
        self._begin_span("epoch", "epoch", epoch + 1)

    def epoch_ends(self) -> None:
        self._end_span("epoch")
        self._is_in_first_epoch = False
        self._agent.count(self._epochs)

    def batch_begins(self) -> None:
        agent, batches = self._agent, self._batches
        if self._counts_batches:
            agent.count(batches, self._stride)
        elif agent.seconds >= self._batches_from:
            self._counts_batches = True
            agent.restart(batches, self._batches_left(), warming=self._epochs_begun <= 1)
            agent.count(batches, 0)
        else:
            agent.count(self._epochs, 0, sample=False)
        self._batches_begun += self._stride
        self._epochs.steps = self._batches_begun
        self._begin_span("batch", "batch", self._batches_begun)

    def batch_ends(self, outputs: object) -> None:
        self._end_span("batch")
        if outputs is not None and not self._output_bytes:
            self._output_bytes = _bytes_in(outputs, FrameworkObjects()) // self._stride
            self._batches.cap = self._outputs

    def end(self, *, finished: bool) -> None:
        self._end_span(self._method)
        self._is_in_first_epoch = False
        for loop in (self._epochs, self._batches):
            loop.stop = loop.cap = None
            self._agent.end_loop(loop, finished=finished and not self._agent.has_stopped)

    def _batches_left(self) -> int | None:
        if not self._steps:
            return None
        return self._steps * (self._planned_epochs or 1) - self._batches_begun

    def _first_epoch_left(self) -> float | None:
        if not self._is_in_first_epoch:
            return None
        return max(0.0, 1 - self._batches_begun / self._steps) if self._steps else 0.0

    def _outputs(self) -> Cap:
        """`predict` keeps each batch's outputs, in order to return them."""
        loop = self._batches
        limit = loop.planned or loop.count + 1
        return Cap(
            "the outputs of predict", "list", loop.count, limit, 1, self._output_bytes, False
        )

    def _stop_training(self) -> None:
        if (model := self._model()) is not None:
            model.stop_training = True

    def _begin_span(self, name: str, category: str, number: int | None = None) -> None:
        if spans.recorder and self._with_spans:
            spans.recorder.begin(name, category, number)

    def _end_span(self, name: str) -> None:
        if spans.recorder and self._with_spans:
            spans.recorder.end(name)


def _bytes_in(nest: object, objects: FrameworkObjects) -> int:
    """Of the tensors in nested lists and dicts."""
    if isinstance(nest, dict | list | tuple):
        items = nest.values() if isinstance(nest, dict) else nest
        return sum(_bytes_in(item, objects) for item in items)
    return objects.tensor_bytes(nest) + _TENSOR_OBJECT_BYTES
