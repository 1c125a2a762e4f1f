"""Celery as an `Engine`, through its own signals."""

import functools
import sys
from types import ModuleType
from typing import Any

from memwatch.engines.protocol import Engine, Work
from memwatch.hook_registry import Hooks
from memwatch.model.processes import Identity

_PREFORK = "celery.concurrency.prefork"


class Celery(Engine):
    name = "Celery"
    modules = ("celery.signals",)
    orderly_exit_codes = (155, 241)  # billiard's codes for a recycled child, and for SIGTERM

    def hook_work(self, module: ModuleType, hooks: Hooks, work: Work) -> None:
        def task_prerun(task: Any, **_: object) -> None:
            if not task.request.is_eager:
                work.identify(self._worker(task), None)
                work.tasks.begin()

        def task_postrun(task: Any, **_: object) -> None:
            if not task.request.is_eager:
                work.tasks.end(_describe, (task,))

        def worker_ready(sender: Any, **_: object) -> None:
            if type(sender.pool).__module__ == _PREFORK:  # any other pool runs the tasks in here
                work.identify(
                    Identity(name=sender.hostname, engine=self.name, is_daemon=True), None
                )

        for receiver in (task_prerun, task_postrun, worker_ready):
            signal = getattr(module, receiver.__name__)
            signal.connect(receiver, weak=False)
            hooks.add(receiver.__name__, functools.partial(signal.disconnect, receiver))

    def _worker(self, task: Any) -> Identity:
        process, name = sys.modules["billiard.process"].current_process(), task.request.hostname
        if getattr(process, "index", None) is None:
            return Identity(name=name, engine=self.name)
        return Identity(name=f"{process.name} of {name}", engine=self.name)


def _describe(arguments: tuple[Any, ...]) -> tuple[str, str]:
    return "", arguments[0].name
