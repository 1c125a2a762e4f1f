"""The `no_leak` marker and the `assert_no_leak` fixture.

pytest loads this at every start, so the rest of memwatch is imported only when a test uses it.
"""

import contextlib
import functools
import inspect
import unittest
from collections.abc import Callable, Generator, Iterator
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
    """By now, pytest-asyncio has wrapped the test in a plain function that uses its event loop."""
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
        with _step_of(item, functools.partial(body, *args), kwargs) as step:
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


@contextlib.contextmanager
def _step_of(
    item: pytest.Function, body: Callable[..., Any], fixtures: dict[str, object]
) -> Iterator[Callable[[], object]]:
    """One call of the test. Under anyio, it has to run on the event loop of its fixtures."""
    backend = item.funcargs.get("anyio_backend")
    if not (backend and inspect.iscoroutinefunction(body)):
        yield functools.partial(body, **fixtures)
        return
    from anyio.pytest_plugin import extract_backend_and_options, get_runner

    with get_runner(*extract_backend_and_options(backend)) as runner:
        yield functools.partial(runner.run_test, body, fixtures)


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
