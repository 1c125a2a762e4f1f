"""The peak memory of a model, from its size. `benchmarks/peaks.py` checks the factors."""

from typing import NamedTuple

from memwatch.adapter.sizing import ModelSize

_RUNTIME = 60 << 20
_PER_OP_SERVED, _PER_OP_TRAINED = 60 << 10, 250 << 10
_KEPT_FOR_GRADIENTS = 1.0
_LIVE_AT_ONCE = 4


class Peak(NamedTuple):
    process: float
    """Python, TensorFlow and the model's graphs, which stay on the host."""
    state: float
    """Weights, gradients and optimizer state."""
    activations: float

    @property
    def total(self) -> float:
        return sum(self)


def predict_peak(size: ModelSize, bare_process: int, batch_size: int, replicas: int = 1) -> Peak:
    """For one process that holds that many replicas."""
    per_op = _PER_OP_TRAINED if size.trains else _PER_OP_SERVED
    if size.trains:
        state = 2 * size.weights + size.optimizer_state + 2 * size.largest_weight
    else:
        state = size.weights + 2 * size.largest_weight
    return Peak(
        bare_process + _RUNTIME + replicas * per_op * size.ops,
        replicas * state,
        replicas * batch_size * live_activations(size),
    )


def live_activations(size: ModelSize) -> float:
    """For one example. Serving frees each tensor once it is used; training keeps most."""
    passing = min(size.activations, _LIVE_AT_ONCE * size.largest_activation)
    return passing + (_KEPT_FOR_GRADIENTS * size.activations if size.trains else 0)
