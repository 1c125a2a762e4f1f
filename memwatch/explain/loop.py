"""The loop that is being explained, and the means to run it and to read its heap."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from memwatch.explain.allocations import Advance, Allocation
from memwatch.explain.catalogue import Catalogue
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.known_holders import known_roots
from memwatch.explain.user_code import Line, UserCode, loaded_modules, namespace
from memwatch.frameworks import registry
from memwatch.frameworks.objects import FrameworkObjects
from memwatch.model import Cap
from memwatch.probes.python_heap import settle

Value = TypeVar("Value")

_SLOW_ROUND_FACTOR = 10
"""A round of a slow step may take this many times its usual time, to get enough iterations."""


class Reading(Generic[Value]):
    """What was read from the heap. In a job, the reading may still be under way."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def arrives_soon(self) -> bool:
        """Waits for the value, but only for as long as the loop can spare."""
        return True

    def result(self) -> Value:
        return self._value


class Host:
    """The process that runs the loop. This one may be paused and changed as the explainer likes."""

    is_job = False
    """Whether the loop is a job's own. A job is already warm, and its time is precious."""
    walk_seconds, library_walk_seconds = 5.0, 15.0
    reads_frames = True
    can_start_processes = True
    library_line: Line | None = None
    """The user's line that has called a library, if the loop runs within that call."""

    def read(self, reader: Callable[[], Value], kind: Any) -> Reading[Value]:
        """Calls a function that looks at the program's objects, and returns data of that type."""
        return Reading(reader())

    def settle(self) -> None:
        """Frees what would otherwise be traced as growth."""
        settle()

    def begin_round(self) -> None:
        """The next round counts from now, although the loop may go on before it is asked to."""

    def tracing(self, what: str) -> contextlib.AbstractContextManager[None]:
        """Every tracer runs within this."""
        return contextlib.nullcontext()

    def after_search(self, caps: list[Cap], held_rate: float) -> None:
        """Takes the caps that a job's holder search came across, and the growth that is held."""


@dataclass(frozen=True)
class ExplainedLoop:
    step: object
    advance: Advance
    code: UserCode
    host: Host = field(default_factory=Host)
    stride: int = 0
    """The length of every round, if iterations are expensive, as in a job or a slow step."""
    objects: FrameworkObjects = field(default_factory=FrameworkObjects)

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.objects.catalogue)

    def round(self, iterations: int, seconds: float, fewest: int) -> int:
        if self.stride:
            return self.advance(self.stride, float("inf"))
        done = self.advance(iterations, seconds)
        return done + self.advance(max(0, fewest - done), _SLOW_ROUND_FACTOR * seconds)

    def located(self, allocation: Allocation) -> Allocation:
        stack, entry = allocation.stack, self.catalogue.match(allocation)
        line, installed = self.code.charge(stack), self.code.fingerprinted_line(stack)
        return replace(
            allocation,
            line=line,
            installed_line=None if installed == line else installed,
            known=entry.name if entry else None,
            in_framework=bool(stack) and registry.owns_file(stack[0][0]),
        )

    def roots(self) -> Iterator[tuple[str, object]]:
        """Every place where a holder's path may start. The costly ones are found last."""
        yield from self._local_roots()
        yield from ((name, namespace(module)) for name, module in loaded_modules().items())
        yield from self._library_frames()
        yield from self.code.instances()

    def walk(
        self,
        *,
        libraries: bool = False,
        library_caps: bool = False,
        earlier_lengths: Mapping[int, int] | None = None,
    ) -> HeapTree:
        seconds = self.host.library_walk_seconds if libraries else self.host.walk_seconds
        return HeapTree(
            self._local_roots(),
            self.code,
            self.objects,
            seconds,
            libraries=libraries,
            library_caps=library_caps,
            earlier_lengths=earlier_lengths,
            # A job often hands its objects to a library's loop, and keeps no name for them.
            library_frames=self._library_frames() if libraries or self.host.is_job else (),
        )

    def _library_frames(self) -> Iterator[tuple[str, object]]:
        if self.host.reads_frames:
            yield from self.code.library_frames(of_this_thread=not self.host.is_job)

    def _local_roots(self) -> list[tuple[str, object]]:
        return [
            ("step", self.step),
            *(self.code.running_frames() if self.host.reads_frames else ()),
            *known_roots(),
        ]
