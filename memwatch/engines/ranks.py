"""A process's rank, from the variables that its launcher has set."""

import json
from collections.abc import Mapping

from memwatch.model.processes import Identity

# The innermost launcher comes first: Slurm may start mpirun, and either may start torchrun.
_VARIABLES = (
    ("RANK", ("WORLD_SIZE",)),
    ("TF_CONFIG", ()),
    ("OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",)),
    ("SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
)
_TRAINING_TASKS = ("chief", "master", "worker")
"""TensorFlow counts these in this order. Its parameter servers and evaluator have no rank."""


def read_rank(environment: Mapping[str, str]) -> Identity | None:
    for name, sizes in _VARIABLES:
        value = environment.get(name)
        if value and not sizes and (found := _from_tf_config(value)):
            return found
        size = next(filter(None, map(environment.get, sizes)), "")
        if value and value.isdecimal() and size.isdecimal() and int(value) < int(size):
            return Identity(rank=int(value), ranks=int(size))
    return None


def _from_tf_config(text: str) -> Identity | None:
    try:
        config = json.loads(text)
        kind, index = config["task"]["type"], int(config["task"].get("index", 0))
        if kind not in _TRAINING_TASKS:
            return Identity(name=f"{kind} {index}")
        counts = [len(config["cluster"].get(each, ())) for each in _TRAINING_TASKS]
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    rank = sum(counts[: _TRAINING_TASKS.index(kind)]) + index
    return Identity(rank=rank, ranks=sum(counts)) if 0 <= rank < sum(counts) else None
