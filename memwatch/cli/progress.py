"""Live progress on a terminal, and a plain line for each scenario in a pipe."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.table import Column
from rich.text import Text

from memwatch.model import Diagnosis, Result, Sample
from memwatch.reports import terminal, wording
from memwatch.reports.text import one_line, printable
from memwatch.session.observer import Observer
from memwatch.units import counted, format_size


class ProgressView(Observer):
    def __init__(self, console: Console, *, verbose: bool) -> None:
        self._console, self._verbose = console, verbose
        self._lock = threading.Lock()
        self._tasks: dict[str, TaskID] = {}
        self._traced: set[str] = set()
        self._total = self._finished = 0
        self._progress = Progress(
            SpinnerColumn("line"),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[status]}", style="dim", markup=False),
            console=console,
            transient=True,
            refresh_per_second=6,
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    @contextlib.contextmanager
    def waiting(self, activity: str) -> Iterator[None]:
        shows = self._console.is_terminal
        with self._console.status(activity, spinner="line") if shows else contextlib.nullcontext():
            yield

    def planned(self, names: list[str]) -> None:
        self._total = len(names)

    def started(self, name: str) -> None:
        with self._lock:
            self._tasks[name] = self._progress.add_task(one_line(name, 32), status="setting up")

    def progressed(self, name: str, iterations: int, share: float, latest: Sample) -> None:
        status = f"{counted(iterations, 'iteration')}, RSS {format_size(latest.rss)}"
        self._progress.update(self._tasks[name], completed=min(99, 100 * share), status=status)

    def busy_with(self, name: str, activity: str) -> None:
        self._progress.update(self._tasks[name], completed=99, status=activity)

    def printed(self, name: str, text: str) -> None:
        for line in printable(text).splitlines() if self._verbose else ():
            self._console.print(Text(f"{one_line(name, 32)}| {line}", "dim"), soft_wrap=True)

    def judged(self, result: Result) -> None:
        self._console.print(_verdict_line(result).append("; looking for the cause"))

    def traced(self, name: str, diagnosis: Diagnosis) -> None:
        if diagnosis.sites and name not in self._traced:
            self._traced.add(name)
            holder = next((leak.holder for leak in diagnosis.leaks if leak.holder), None)
            held = f", held by {holder.expression}" if holder else ""
            found = one_line(f"allocated at {wording.place(diagnosis.sites[0])}{held}")
            self._console.print(Text(f"{one_line(name, 70)}: so far, {found}"))

    def finished(self, result: Result) -> None:
        with self._lock:
            self._progress.remove_task(self._tasks.pop(result.name))
            self._finished += 1
            if self._total > 1:
                self._console.print(
                    Text(f"[{self._finished}/{self._total}] ") + _verdict_line(result)
                )


def _verdict_line(result: Result) -> Text:
    growth = wording.growth_label(result)
    line = Text(f"{one_line(result.name, 70)}: ").append(terminal.verdict_text(result))
    return line.append(f", {growth} {result.per_unit}" if growth else "")
