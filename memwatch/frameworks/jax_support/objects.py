"""JAX's arrays, described for the explainer."""

import math
import sys
from typing import Any

from memwatch.frameworks.protocol import ObjectDescriber

_ARRAY_OVERHEAD = 900  # an estimate of the native bytes beside its data


class JaxObjects(ObjectDescriber):
    def __init__(self) -> None:
        self._array = getattr(sys.modules.get("jax._src.array"), "ArrayImpl", None)

    def is_tracing_file(self, file: str) -> bool:
        return file.replace("\\", "/").endswith("jax/_src/interpreters/partial_eval.py")

    def is_tensor_type(self, kind: type) -> bool:
        return kind is self._array

    def describe_tensor(self, value: Any) -> tuple[str, int] | None:
        if not self.is_tensor_type(type(value)):
            return None
        try:
            dtype, shape = value.aval.dtype, list(value.aval.shape)
            devices = sorted(f"{d.platform}:{d.id}" for d in value.sharding.device_set)
            place = devices[0] if len(devices) == 1 else f"{len(devices)} devices"
            size = math.prod(value.sharding.shard_shape(value.aval.shape)) * dtype.itemsize
            # An array that was donated to a call has given up its memory.
            size *= 0 if value.is_deleted() else len(devices)
            return f"jax.Array {dtype.name} {shape} on {place}", size
        except Exception:
            return "jax.Array", 0

    def tensor_bytes(self, value: object) -> int:
        return (self.describe_tensor(value) or ("", 0))[1] + _ARRAY_OVERHEAD
