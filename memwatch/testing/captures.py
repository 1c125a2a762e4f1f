"""What a test runner records of each call: output, logs and warnings. None of it is a leak."""

import contextlib
import inspect
import io
import logging
import sys
import warnings
from collections.abc import Iterator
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


@contextlib.contextmanager
def unreported_subtests() -> Iterator[None]:
    """A runner keeps a report of each subtest. Within this, one that fails fails its test."""
    with contextlib.ExitStack() as stack:

        def replace(owner: object, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if outcome := getattr(_running_test_case(), "_outcome", None):
            replace(outcome, "result_supports_subtests", False)
        if fixture := getattr(sys.modules.get("pytest"), "Subtests", None):  # from pytest 9
            replace(fixture, "test", _plain_subtest)
        yield


@contextlib.contextmanager
def _plain_subtest(_: object, /, msg: str | None = None, **values: object) -> Iterator[None]:
    __tracebackhide__ = True
    pytest = sys.modules["pytest"]
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        pass  # the rest of the test still has to be measured
    except Exception as error:
        words = filter(None, (msg, *(f"{name}={value!r}" for name, value in values.items())))
        error.add_note(f"in the subtest {', '.join(words)}".rstrip())
        raise


def _running_test_case() -> object:
    unittest, frame = sys.modules.get("unittest.case"), inspect.currentframe()
    while unittest and frame:
        if frame.f_code is unittest.TestCase.run.__code__:
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def _is_a_capture(stream: object) -> bool:
    return type(stream) is io.StringIO or type(stream).__module__ == "_pytest.capture"
