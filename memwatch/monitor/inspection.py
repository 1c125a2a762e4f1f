"""The explainer's tools, wired to a step in this process."""

import dataclasses
from collections.abc import Callable

from memwatch.adapter.objects import TensorFlowObjects
from memwatch.errors import MemwatchError
from memwatch.explain import containers
from memwatch.explain.allocations import Advance
from memwatch.explain.caps import CapWatch
from memwatch.explain.explainer import Explainer
from memwatch.explain.paths import follow
from memwatch.explain.scene import Scene
from memwatch.explain.user_code import UserCode
from memwatch.model import Cap, Result
from memwatch.monitor.subject import LocalSubject, quick_counters

# Traced, a step that builds graphs takes ten times as long, so its rounds have to be short.
_SLOW_SECONDS, _PLAIN_IN_ONE_CALL = 0.4, 128 << 10


class Inspection:
    """Make it before the first iteration."""

    def __init__(self, step: object, subject: LocalSubject) -> None:
        framework = TensorFlowObjects()
        self._subject = subject
        self._scene = Scene(step, subject.advance, UserCode(step, framework), framework)
        self._caps = CapWatch(step, self._scene.code, framework)

    def caps(self, *, destructive: bool) -> list[Cap]:
        weigh = self._subject.live_bytes if destructive else None
        return self._caps.filling(self._subject.iterations, weigh)

    def explainer(self, result: Result, advance: Advance | None = None) -> Explainer:
        is_dear = result.pace > _SLOW_SECONDS and result.bytes_per_iteration > _PLAIN_IN_ONE_CALL
        advance = advance or self._scene.advance
        scene = dataclasses.replace(self._scene, advance=advance, stride=int(is_dear))
        return Explainer(scene, result, quick_counters(self._subject.sampler))

    def emptier(self, holder: str) -> Callable[[], object]:
        """A function that empties the container at a path that the explainer gave."""
        self._subject.advance(3, 1.0)  # the first calls may be what makes it
        container = follow(self._scene.roots(), holder)
        if container is None:
            raise MemwatchError(f"{holder} was not found again")
        return lambda: containers.empty(container)
