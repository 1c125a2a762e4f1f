"""What a plan may use: the machine's resources, or those that flags give in their place."""

import json
import os
from typing import NamedTuple

from memwatch.errors import MemwatchError


class Resources(NamedTuple):
    cores: int
    memory: float
    gpus: int = 0
    gpu_memory: float | None = None
    """The memory of the smallest GPU, if it is known."""


class Membership(NamedTuple):
    """This process's place in a cluster that the user has set up."""

    worker: int
    workers: int


def membership() -> Membership | None:
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return None
    try:
        config = json.loads(text)
        chiefs, others = (len(config["cluster"].get(kind, ())) for kind in ("chief", "worker"))
        index = (
            int(config["task"]["index"]) + {"chief": 0, "worker": chiefs}[config["task"]["type"]]
        )
        if not 0 <= index < chiefs + others:
            raise ValueError(f"no task {index}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MemwatchError(
            f"TF_CONFIG is not a cluster with this process as a chief or worker ({error!r}); "
            "correct it, or unset it"
        ) from None
    return Membership(index, chiefs + others)
