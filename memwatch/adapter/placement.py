"""Where a model runs: on the default device, mirrored, or on several workers."""

import contextlib
import gc
import itertools
import os
from collections.abc import Callable
from typing import Any

from memwatch.adapter.models import Model
from memwatch.targets.workload import Workload

_BATCHES = 2


class Placement:
    """Make it before TensorFlow runs any op."""

    def __init__(self, workload: Workload) -> None:
        self._batch_size = workload.batch_size
        self._strategy: Any = None
        self._is_cluster = workload.strategy == "multi-worker"
        if workload.cluster:
            os.environ["TF_CONFIG"] = workload.cluster
        if workload.strategy == "mirrored":
            self._strategy = _mirrored(workload.replicas)
        elif self._is_cluster and not workload.has_own_strategy:
            import tensorflow as tf

            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self._strategy.scope() if self._strategy else contextlib.nullcontext()

    def step_of(self, model: Model) -> Callable[[], object]:
        """Its input is endless."""
        self._adopt_own_strategy()
        batches = [model.batch(self._batch_size, seed) for seed in range(_BATCHES)]
        if self._strategy is None:
            endless = itertools.cycle(batches)
            return lambda: model.on_batch(next(endless))
        return self._distributed(model, batches)

    def total(self, count: int) -> int:
        """The sum of all workers' counts. Each waits here for the others."""
        if not self._is_cluster:
            return count
        import tensorflow as tf

        self._adopt_own_strategy()

        def on_first_replica(context: Any) -> Any:
            return tf.constant(count if next(replicas) == 0 else 0, tf.int64)

        replicas = itertools.count()
        counts = self._strategy.experimental_distribute_values_from_function(on_first_replica)
        return int(self._strategy.reduce("SUM", counts, axis=None))

    def _adopt_own_strategy(self) -> None:
        if self._is_cluster and self._strategy is None:
            self._strategy = cluster_strategy()

    def _distributed(self, model: Model, batches: list[Any]) -> Callable[[], object]:
        """A custom loop, since Keras 3's `fit` cannot run on several workers."""
        import tensorflow as tf

        strategy = self._strategy
        with strategy.scope():
            on_replica = model.on_replica()

        def for_each_replica(batch: Any) -> Any:
            return strategy.experimental_distribute_values_from_function(
                lambda context: tf.nest.map_structure(tf.convert_to_tensor, batch)
            )

        def run(batch: Any) -> Any:
            outputs = strategy.run(on_replica, args=(batch,))
            return tf.nest.flatten(strategy.experimental_local_results(outputs))

        endless, traced = itertools.cycle(list(map(for_each_replica, batches))), tf.function(run)
        return lambda: [output.numpy() for output in traced(next(endless))]


def cluster_strategy() -> Any:
    """The one that the user's code made, if any. Beside a second one, its collectives hang."""
    import tensorflow as tf

    kind = tf.distribute.MultiWorkerMirroredStrategy
    return next((o for o in gc.get_objects() if type.__subclasscheck__(kind, type(o))), None)


def gpu_count() -> int:
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


def _mirrored(replicas: int) -> Any:
    """On GPUs where there are enough, and else on logical CPUs."""
    import tensorflow as tf

    kind = "GPU" if gpu_count() >= replicas else "CPU"
    if kind == "CPU":
        logical = [tf.config.LogicalDeviceConfiguration()] * replicas
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], logical
        )
    return tf.distribute.MirroredStrategy([f"{kind}:{index}" for index in range(replicas)])
