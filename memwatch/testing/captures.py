"""What a test runner records of each call: output, logs and warnings. None of it is a leak."""

import io
import logging
import sys
import warnings
from typing import Any


class Captures:
    """Remembers how much the runner had recorded, so that later records can be dropped."""

    def __init__(self) -> None:
        handlers: list[Any] = [
            handler
            for handler in logging.root.handlers
            if type(handler).__name__ == "LogCaptureHandler"
        ]
        streams: list[Any] = [
            *(stream for stream in (sys.stdout, sys.stderr) if _is_a_capture(stream)),
            *(handler.stream for handler in handlers),
        ]
        lists: list[list[Any]] = [handler.records for handler in handlers]
        # While warnings are being recorded, this is the `append` of the list that takes them.
        recorded = getattr(getattr(warnings, "_showwarnmsg_impl", None), "__self__", None)
        if isinstance(recorded, list):
            lists.append(recorded)
        self._streams = [(stream, stream.tell()) for stream in streams]
        self._lists = [(items, len(items)) for items in lists]

    def rewind(self) -> None:
        for items, length in self._lists:
            del items[length:]
        for stream, position in self._streams:
            if not stream.closed and stream.tell() > position:
                stream.seek(position)
                stream.truncate()


def _is_a_capture(stream: object) -> bool:
    return type(stream) is io.StringIO or type(stream).__module__ == "_pytest.capture"
