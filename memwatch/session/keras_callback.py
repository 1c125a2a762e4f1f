"""`memwatch.WatchCallback`."""

import os
import weakref
from collections.abc import Callable

import keras

from memwatch.agent.job.keras_pass import KerasLoops, KerasPass
from memwatch.agent.timeline import spans
from memwatch.errors import MemwatchError
from memwatch.frameworks.tensorflow_support.tensorboard import ScalarWriter
from memwatch.model import Result
from memwatch.model.events import Noted
from memwatch.model.options import DEFAULT_JOB_TOLERANCE
from memwatch.session.inside import FilePath, LocalWatch, watch_options

_SCALARS = ("heap", "rss", "child_memory", "device", "descriptors", "threads")


def _nothing_to_finish() -> None:
    """No `fit` has begun."""


class WatchCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Watches `fit`, warns on standard error, and leaves its verdict in `result`.

    With `log_dir`, each epoch's memory is written there as TensorBoard scalars. The other
    arguments are the flags of `memwatch watch`.
    """

    def __init__(
        self,
        *,
        log_dir: FilePath | None = None,
        tolerance: float | str = DEFAULT_JOB_TOLERANCE,
        limit: float | str | None = None,
        explain: bool = True,
        record: FilePath | None = None,
        trace: FilePath | None = None,
        stop_before_limit: bool = False,
        checkpoint: FilePath | None = None,
    ) -> None:
        super().__init__()
        self._supports_tf_logs = True  # or Keras 2 would fetch each batch's metrics for it
        self._options = watch_options(
            tolerance, limit, explain, record, trace, stop_before_limit, checkpoint
        )
        self._scalars = None if log_dir is None else ScalarWriter(os.fspath(log_dir))
        self._local: LocalWatch | None = None
        self._finish: Callable[[], object] = _nothing_to_finish

    @property
    def result(self) -> Result:
        """The verdict on the latest `fit`, so far or final."""
        if self._local is None:
            raise MemwatchError("there is no result yet; pass the callback to `fit` first")
        return self._local.result

    def on_train_begin(self, logs: object = None) -> None:
        self._finish()  # Keras does not tell a callback about a `fit` that raised
        is_traced = spans.recorder is not None
        self._local = LocalWatch(f"fit of {self.model.name}", self._options)
        # Calling it also removes it from weakref's registry, which would keep the watch alive.
        self._finish = weakref.finalize(self, self._local.finish)
        loops = KerasLoops(self._local.agent, "fit", "")
        self._pass = KerasPass(loops, self.model, with_spans=not is_traced)
        self._pass.begin(self.params.get("epochs"), self.params.get("steps"))

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._pass.epoch_begins(epoch)

    # Not on_train_batch_end: Keras would then wait for each batch, or call it on another thread.
    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._pass.batch_ends(None)
        self._pass.batch_begins()

    def on_test_begin(self, logs: object = None) -> None:
        if self._local:
            self._pass.batch_ends(None)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._pass.epoch_ends()
        if self._scalars and self._local and (sample := self._local.agent.recent_sample()):
            values = {f"memwatch/{name}": getattr(sample, name) for name in _SCALARS}
            try:
                self._scalars.write(epoch, values)
            except MemwatchError as error:
                self._scalars = None
                self._local.agent.send(Noted(str(error), urgent=True))

    def on_train_end(self, logs: object = None) -> None:
        self._pass.end(finished=True)
        if self._scalars:
            self._scalars.close()
        self._finish()

    # tf_keras asks these of each callback, and Keras 3's base class does not have them.
    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False

    def _repr_html_(self) -> str | None:
        return self.result._repr_html_() if self._local else None
