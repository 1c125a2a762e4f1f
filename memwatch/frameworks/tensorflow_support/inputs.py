"""Synthetic inputs, from what a model says that it takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from memwatch.errors import MemwatchError, nearest

Shape = tuple[int | None, ...]
_WORDS = ("memory", "grows", "until", "the", "job", "is", "killed")


class Input(NamedTuple):
    name: str
    shape: Shape | None
    """The batch size comes first. It is None if even the rank is unknown."""
    dtype: str


def with_sizes(inputs: Sequence[Input], given: dict[str, tuple[int, ...]]) -> list[Input]:
    """Returns inputs in which every size is known, except the batch size."""
    names = [entry.name for entry in inputs]
    for name in given.keys() - {"", *names}:
        hint = nearest(name, names) or f"its inputs are {', '.join(names)}"
        raise MemwatchError(f"--shape: the model has no input {name}; {hint}")
    return [_sized(entry, given, alone=len(inputs) == 1) for entry in inputs]


def _sized(entry: Input, given: dict[str, tuple[int, ...]], *, alone: bool) -> Input:
    is_open = entry.shape is None or None in entry.shape[1:]
    sizes = given.get(entry.name) or (given.get("") if is_open or alone else None)
    if sizes is None and not is_open:
        return entry
    wanted = None if entry.shape is None else entry.shape[1:]
    fits = sizes is not None and (
        wanted is None
        or (len(sizes) == len(wanted) and all(w in (None, sizes[i]) for i, w in enumerate(wanted)))
    )
    if sizes is None or not fits:
        shown = "unknown" if entry.shape is None else str(list(entry.shape)).replace("None", "?")
        example = ",".join(str(size or 128) for size in wanted or (None,))
        problem = "has unknown sizes" if sizes is None else "does not fit that --shape"
        raise MemwatchError(
            f"input {entry.name}, of shape {shown}, {problem}; "
            f"give its sizes without the batch, like --shape {entry.name}={example}"
        )
    return entry._replace(shape=(entry.shape[0] if entry.shape else None, *sizes))


def synthetic(entry: Input, batch_size: int, seed: int) -> Any:
    """Whole numbers are 0 or 1, which any embedding or mask can take."""
    import numpy as np
    import tensorflow as tf

    shape = [size or batch_size for size in entry.shape or ()]
    random = np.random.default_rng(seed)
    if entry.dtype == "string":
        return tf.constant(random.choice(_WORDS, shape))
    dtype = tf.as_dtype(entry.dtype)
    values = random.random(shape, "float32") if dtype.is_floating else random.integers(0, 2, shape)
    return np.asarray(values).astype(dtype.as_numpy_dtype, copy=False)
