"""The peak memory of a model, from its size. `benchmarks/peaks.py` checks the factors."""

from typing import NamedTuple

from memwatch.frameworks.tensorflow_support.sizing import ModelSize

_RUNTIME = 45 << 20


class _Factors(NamedTuple):
    """Fitted to the built-in models on a CPU."""

    bytes_per_op: int
    weights: float
    largest_weight: float
    """For the copies that initialising or updating it makes."""
    activations: float
    largest_activation: float


# Serving frees each tensor once it is used. Training adds gradients, and keeps half for them.
_SERVED = _Factors(32 << 10, 1.0, 1.0, 0.1, 2.0)
_TRAINED = _Factors(160 << 10, 1.7, 0.3, 0.5, 6.0)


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
    factors = _TRAINED if size.trains else _SERVED
    state = factors.weights * size.weights + factors.largest_weight * size.largest_weight
    example = factors.activations * size.activations
    example += factors.largest_activation * size.largest_activation
    return Peak(
        bare_process + _RUNTIME + replicas * factors.bytes_per_op * size.ops,
        replicas * (state + size.optimizer_state),
        replicas * batch_size * example,
    )
