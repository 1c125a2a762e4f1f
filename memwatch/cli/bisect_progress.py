"""The progress of a search: a line for each version, and on a terminal what is under way."""

from typing import Self

from rich.console import Console
from rich.text import Text

from memwatch.bisect.measuring import Request
from memwatch.model import SignalName
from memwatch.model.bisect import BisectStep, version_label
from memwatch.reports import bisect_wording, terminal
from memwatch.reports.text import one_line
from memwatch.units import counted


class BisectProgress:
    def __init__(self, console: Console, package: str | None) -> None:
        self._console, self._package = console, package
        self._status = console.status("", spinner="line") if console.is_terminal else None
        self._runs = 0
        self._announced = 0
        self._has_a_result = False
        self._held_back: list[Text] = []

    def __enter__(self) -> Self:
        if self._status:
            self._status.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._status:
            self._status.stop()

    def busy_with(self, activity: str) -> None:
        if self._status:
            self._status.update(Text(activity))

    def resumed(self, runs: int) -> None:
        self._console.print(f"going on from {counted(runs, 'run')} of an interrupted search")

    def measuring(self, request: Request, steps_left: int | None) -> None:
        self._runs += 1
        verb = "explaining" if request.explain else "measuring"
        activity = f"{verb} {version_label(self._package, request.version)}"
        if steps_left:
            activity += f", about {counted(steps_left, 'step')} left"
        self.busy_with(activity)
        if not self._status and self._has_a_result:
            self._console.print(activity)

    def measured(self, step: BisectStep, signal: SignalName, *, compared: bool) -> None:
        if self._announced == self._runs:
            return
        self._announced = self._runs
        word = step.outcome if compared or step.outcome == "skipped" else step.verdict
        line = Text(f"{version_label(self._package, step.version)}: ")
        line.append(str(word), terminal.STYLES[bisect_wording.TONES[step.outcome]])
        detail = step.reason or bisect_wording.rate_phrase(step, signal)
        self._held_back.append(line.append(f", {one_line(detail, 200)}"))
        # Until a version has been measured, the target may still be refused, which takes one line.
        self._has_a_result |= step.outcome != "skipped"
        while self._has_a_result and self._held_back:
            self._console.print(self._held_back.pop(0))
