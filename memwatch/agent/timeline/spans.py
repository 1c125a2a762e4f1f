"""`memwatch.span`. It imports nothing heavy, because it stays in code that is not watched."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from memwatch.errors import MemwatchError

Function = TypeVar("Function", bound=Callable[..., Any])


class SpanRecorder(Protocol):
    def begin(self, name: str, category: str, number: int | None = None) -> None: ...
    def end(self, name: str) -> None: ...


recorder: SpanRecorder | None = None


class span:
    """Names a block or a function on the timeline that `--trace` writes.

    Use it as `with memwatch.span("load"):` or as `@memwatch.span("load")`. Spans nest, each thread
    and asyncio task has its own, and they do nothing unless a trace is being recorded.
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise MemwatchError('a span takes a name; write it like @memwatch.span("load")')
        self._name = name

    def __enter__(self) -> None:
        if recorder:
            recorder.begin(self._name, "span")

    def __exit__(self, *exception: object) -> None:
        if recorder:
            recorder.end(self._name)

    def __call__(self, function: Function) -> Function:
        def spanned(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        wrapper = awaited if inspect.iscoroutinefunction(function) else spanned
        return cast(Function, functools.wraps(function)(wrapper))
