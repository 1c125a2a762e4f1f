"""TensorBoard scalars, written without `tf.summary`, which runs ops and needs TensorBoard."""

import os
import socket
import time
from collections.abc import Mapping
from typing import Any

from memwatch.errors import MemwatchError


class ScalarWriter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file: Any = None

    def write(self, step: int, values: Mapping[str, float | None]) -> None:
        import tensorflow as tf

        event = tf.compat.v1.Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        try:
            if self._file is None:
                tf.io.gfile.makedirs(self._folder)
                name = f"events.out.tfevents.{time.time_ns()}.{socket.gethostname()}.memwatch"
                self._file = tf.io.TFRecordWriter(os.path.join(self._folder, name))
                header = tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")
                self._file.write(header.SerializeToString())
            self._file.write(event.SerializeToString())
            self._file.flush()
        except tf.errors.OpError as error:
            self._file = None
            raise MemwatchError(f"no scalars go to {self._folder}: {error.message}") from None

    def close(self) -> None:
        self._file = None  # each write was flushed
