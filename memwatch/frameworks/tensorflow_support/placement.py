"""Running a model under a strategy: mirrored, or on several workers."""

import contextlib
import gc
import itertools
import sys
from collections.abc import Callable
from typing import Any, cast

from memwatch.errors import MemwatchError
from memwatch.frameworks.protocol import Model, Placement
from memwatch.frameworks.tensorflow_support.models import TracedModel
from memwatch.model.targets import Workload


class StrategyPlacement(Placement):
    """Create it before TensorFlow runs any op, and import the user's file before `scope`."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self._strategy: Any = None
        self._is_cluster = workload.strategy == "multi-worker"
        if workload.strategy == "mirrored":
            _split_the_cpu(workload.replicas)
        elif not workload.has_own_strategy:
            import tensorflow as tf

            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        # Only now, because it starts TensorFlow, after which no file can configure devices.
        if self._strategy is None and not self._is_cluster:
            self._strategy = _mirrored(self._workload.replicas)
        return self._strategy.scope() if self._strategy else super().scope()

    def step_of(self, model: Model) -> Callable[[], object]:
        self._adopt_own_strategy()
        return self._distributed(cast(TracedModel, model), self._batches(model))

    def total(self, count: int) -> int:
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

    def _distributed(self, model: TracedModel, batches: list[Any]) -> Callable[[], object]:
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
    """The strategy that the user's code made, if any. With two strategies, collectives hang."""
    if not (tf := sys.modules.get("tensorflow")):
        return None
    kind = tf.distribute.MultiWorkerMirroredStrategy
    return next((o for o in gc.get_objects() if type.__subclasscheck__(kind, type(o))), None)


def gpu_count() -> int:
    """As the user's file has configured them. This starts TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return len(tf.config.list_logical_devices("GPU")) if tf else 0


def _split_the_cpu(replicas: int) -> None:
    """This does not start TensorFlow, so the user's file may still change it."""
    import tensorflow as tf

    logical = [tf.config.LogicalDeviceConfiguration()] * replicas
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)


def _mirrored(replicas: int) -> Any:
    """Uses GPUs if there are enough, and logical CPUs otherwise."""
    import tensorflow as tf

    kind = "GPU" if gpu_count() >= replicas else "CPU"
    if (found := len(tf.config.list_logical_devices(kind))) < replicas:
        raise MemwatchError(
            f"{replicas} replicas need as many devices, and the file configures {found}; "
            "give fewer --replicas"
        )
    return tf.distribute.MirroredStrategy([f"{kind}:{index}" for index in range(replicas)])
