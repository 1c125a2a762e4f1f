"""The step that is being explained, and the means to run and read it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from memwatch.explain.allocations import Advance
from memwatch.explain.framework import Framework
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.user_code import UserCode, loaded_modules, namespace

_PATIENCE = 10
_WALK_SECONDS = 5.0
_WHOLE_WALK_SECONDS = 15.0


@dataclass(frozen=True)
class Scene:
    step: object
    advance: Advance
    code: UserCode
    framework: Framework
    stride: int = 0
    """Where iterations are dear, as in a job or a slow step: the length of every round."""
    meanwhile: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Within this, a job need not wait for us."""
    is_warm: bool = False

    def round(self, iterations: int, seconds: float, fewest: int) -> int:
        if self.stride:
            return self.advance(self.stride, float("inf"))
        done = self.advance(iterations, seconds)
        return done + self.advance(max(0, fewest - done), _PATIENCE * seconds)

    def roots(self) -> list[tuple[str, object]]:
        """Wherever a holder's path may start."""
        modules = [(name, namespace(module)) for name, module in loaded_modules().items()]
        return [*modules, ("step", self.step), *self.code.running_frames()]

    def walk(self, *, libraries: bool = False) -> HeapTree:
        seconds = _WHOLE_WALK_SECONDS if libraries else _WALK_SECONDS
        return HeapTree(self.step, self.code, self.framework, seconds, libraries=libraries)
