"""jax.*: each catalogued leak of JAX, and beside it the same work with the work-around."""

import itertools
from collections.abc import Callable

from memwatch import ExpectedLeak, scenario

_LONGEST = 4096


def _scoring(*, pads: bool) -> Callable[[], object]:
    import jax
    import numpy as np

    score = jax.jit(lambda tokens: (tokens * tokens).sum())
    lengths = itertools.count()

    def step() -> float:
        tokens = np.ones(1 + next(lengths) % _LONGEST, np.float32)
        return float(score(np.pad(tokens, (0, _LONGEST - len(tokens))) if pads else tokens))

    return step


@scenario(
    "jax.JitShapes",
    full_iterations=20,
    expected_leak=ExpectedLeak(1_200_000, "it reproduces a catalogued leak"),
)
def jit_shapes() -> Callable[[], object]:
    """A jitted function is called with a new length each time."""
    return _scoring(pads=False)


@scenario("jax.JitShapesFixed", full_iterations=20)
def jit_shapes_fixed() -> Callable[[], object]:
    """Each input is padded to one length."""
    return _scoring(pads=True)
