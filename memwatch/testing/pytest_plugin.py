"""The `no_leak` marker and the `assert_no_leak` fixture.

pytest loads this at every start, so the rest of memwatch is imported only when a test uses it.
"""

import functools
import inspect
import unittest
from collections.abc import Callable, Generator
from typing import Any

import pytest

from memwatch.errors import MemwatchError, nearest

_OPTIONS = ("epochs", "iterations", "budget", "tolerance", "allow_known", "explain")


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers", f"no_leak({', '.join(_OPTIONS)}): repeat the test's body, and fail if it leaks"
    )


@pytest.fixture
def assert_no_leak(request: "pytest.FixtureRequest") -> Callable[..., object]:
    """`memwatch.assert_no_leak`, with its defaults from `[tool.memwatch]`."""
    return functools.partial(_check, request.node)


@pytest.hookimpl(hookwrapper=True)  # `wrapper=True` needs pluggy 1.1
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, None]:
    """Only for the methods of a `unittest.TestCase`, which pytest does not call itself."""
    if isinstance(getattr(item, "instance", None), unittest.TestCase):
        yield from _repeating(item, is_method=True)
    else:
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, None]:
    """By now, a plugin with an event loop of its own has wrapped the test in a plain function."""
    yield from _repeating(pyfuncitem, is_method=False)


def _repeating(item: pytest.Item, *, is_method: bool) -> Generator[None, object, None]:
    __tracebackhide__ = True
    marker = item.get_closest_marker("no_leak")
    if marker is None or not isinstance(item, pytest.Function):
        yield
        return
    body = item.obj

    @functools.wraps(body)
    def repeated(*args: object, **kwargs: object) -> None:
        __tracebackhide__ = True
        step = functools.partial(body, *args, **kwargs)
        _check(item, functools.update_wrapper(step, body, updated=()), **marker.kwargs)

    if marker.args:
        pytest.fail("no_leak takes only named options, such as tolerance='64B'", pytrace=False)
    if is_method and inspect.iscoroutinefunction(body):
        pytest.fail(
            "no_leak cannot repeat an async TestCase method; make it a function", pytrace=False
        )
    item.obj = repeated
    try:
        yield
    finally:
        item.obj = body


def _check(item: pytest.Item, step: Callable[[], object], **options: Any) -> object:
    __tracebackhide__ = True
    from memwatch.settings import find_settings
    from memwatch.testing.assertion import assert_no_leak

    try:
        for unknown in options.keys() - set(_OPTIONS):
            hint = nearest(unknown, _OPTIONS) or f"the options are {', '.join(_OPTIONS)}"
            raise MemwatchError(f"unknown option {unknown}; {hint}")
        configured = find_settings(item.config.rootpath).values_for(item.nodeid)
        defaults = {name: value for name, value in configured.items() if name in _OPTIONS}
        return assert_no_leak(step, **defaults | options)
    except MemwatchError as error:
        message = f"memwatch: {error}"
    pytest.fail(message, pytrace=False)
