"""The epochs and batches of one `fit`, `evaluate` or `predict`, as beats."""

import weakref
from typing import Any

from memwatch.adapter.objects import TensorFlowObjects
from memwatch.model import Cap
from memwatch.timeline import spans
from memwatch.watching.agent import Agent
from memwatch.watching.exiting import exit_job

# With this many short epochs, their ends say all that there is to say.
_AMPLE_EPOCHS, _SHORT_EPOCH_SECONDS = 8, 60.0
_BATCHES_AFTER_SECONDS = 10.0


class KerasLoops:
    """The clocks for one place in the script, which each pass from there starts anew."""

    def __init__(self, agent: Agent, method: str, place: str) -> None:
        self.agent, self.method = agent, method
        self.epochs = agent.clock("epoch", f"epochs of {method}{place}")
        self.batches = agent.clock("batch", f"batches of {method}{place}")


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

    def begin(self, epochs: int | None, steps: int | None) -> None:
        self._planned_epochs, self._steps = epochs, steps
        self._begin_span(self._method, "keras")
        if self._method == "fit":
            if self._agent.has_stopped:
                exit_job()
            self._epochs.stop = self._batches.stop = self._stop_training

    def epoch_begins(self, epoch: int) -> None:
        self._epochs_begun += 1
        if self._epochs_begun == 1:
            self._planned_epochs = self._planned_epochs and self._planned_epochs - epoch
            self._agent.restart(self._epochs, self._planned_epochs)
            self._epochs.steps, self._epochs.first = 0, epoch
            self._agent.beat(self._epochs, 0)
        is_ample = (self._planned_epochs or 0) >= _AMPLE_EPOCHS
        if self._epochs_begun == 1 and is_ample:
            self._batches_from += _BATCHES_AFTER_SECONDS
        elif self._epochs_begun == 2:
            # The first epoch fills a dataset's cache, so the batches are counted anew.
            self._agent.leave(self._batches, forget=True)
            self._counts_batches = False
            is_short = self._agent.seconds - self._began < _SHORT_EPOCH_SECONDS
            self._batches_from = float("inf") if is_ample and is_short else 0.0
        self._begin_span("epoch", "epoch", epoch + 1)

    def epoch_ends(self) -> None:
        self._end_span("epoch")
        self._agent.beat(self._epochs)

    def batch_begins(self) -> None:
        agent, batches = self._agent, self._batches
        if self._counts_batches:
            agent.beat(batches, self._stride)
        elif agent.seconds >= self._batches_from:
            self._counts_batches = True
            agent.restart(batches, self._batches_left(), warming=self._epochs_begun <= 1)
            agent.beat(batches, 0)
        else:
            agent.beat(self._epochs, 0, sample=False)
        self._batches_begun += self._stride
        self._epochs.steps = self._batches_begun
        self._begin_span("batch", "batch", self._batches_begun)

    def batch_ends(self, outputs: object) -> None:
        self._end_span("batch")
        if outputs is not None and not self._output_bytes:
            self._output_bytes = TensorFlowObjects().bytes_in(outputs) // self._stride
            self._batches.cap = self._outputs

    def end(self, *, finished: bool) -> None:
        self._end_span(self._method)
        for clock in (self._epochs, self._batches):
            clock.stop = clock.cap = None
            self._agent.leave(clock, finished=finished and not self._agent.has_stopped)

    def _batches_left(self) -> int | None:
        if not self._steps:
            return None
        return self._steps * (self._planned_epochs or 1) - self._batches_begun

    def _outputs(self) -> Cap:
        """`predict` keeps each batch's outputs, in order to return them."""
        clock = self._batches
        limit = clock.planned or clock.count + 1
        return Cap(
            "the outputs of predict", "list", clock.count, limit, 1, self._output_bytes, False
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
