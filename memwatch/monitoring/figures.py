"""The figures of each running process, under names that are used again as workers come and go."""

import itertools
import math
import threading
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from memwatch.model import SIGNALS, Result
from memwatch.model.status import RunningProcess
from memwatch.reports import wording
from memwatch.reports.text import one_line

if TYPE_CHECKING:
    from memwatch.session.job import JobSession

_MOST_ROLES, _OTHER_ROLES = 20, "other"
_LONGEST_LABEL = 200

FIGURES = {
    "leak": "1 while the process is judged to leak, else 0.",
    "live_bytes": "Memory in use, as the allocators count it. It needs a watch from inside.",
    "resident_bytes": "Resident memory.",
    "growth_bytes_per_second": "The rate of growth that memwatch has warned of, else 0.",
    "seconds_until_limit": "The time until the job reaches its memory limit, else +Inf.",
}


class ProcessFigures(NamedTuple):
    name: str
    """Such as `main` or `worker-0`. A pid would start new series with each new worker."""
    pid: int | None
    values: dict[str, float]
    """By the keys of `FIGURES`."""
    sampled_at: float
    """The seconds for which the job had run at its latest sample."""
    cause: dict[str, str] | None
    """The line and the holder of a leak."""


def cause_of(result: Result) -> dict[str, str]:
    """Each is empty until it has been found."""
    diagnosis = result.diagnosis
    lines = map(wording.place, diagnosis.sites if diagnosis else ())
    holders = (leak.holder for leak in (diagnosis.leaks if diagnosis else ()))
    holder = next((holder.expression for holder in holders if holder), "")
    return {"line": label(next(lines, "")), "holder": label(holder)}


def label(text: str) -> str:
    return one_line(text, _LONGEST_LABEL)


def bytes_per_second(result: Result) -> float:
    return (result.bytes_per_hour or 0) / 3600 if SIGNALS[result.signal].is_memory else 0


class Figures:
    """Any thread may read them. Reading judges nothing, so it is cheap."""

    def __init__(self) -> None:
        self.session: JobSession | None = None
        """None until the job has started."""
        self._names: dict[int, str] = {}
        self._roles: set[str] = set()
        self._lock = threading.Lock()

    @property
    def job_name(self) -> str:
        return label(self.session.journal.started.name) if self.session else ""

    def read(self) -> list[ProcessFigures]:
        with self._lock:
            processes = self.session.running_processes() if self.session else []
            self._give_names(processes)
            seconds_left = _seconds_until_limit(processes)
            return [_figures(self._names[each.number], each, seconds_left) for each in processes]

    def _give_names(self, processes: list[RunningProcess]) -> None:
        self._names = {
            p.number: self._names[p.number] for p in processes if p.number in self._names
        }
        taken, tried = set(self._names.values()), Counter[str]()
        for process in processes:
            if process.number not in self._names:
                role = label(process.role)
                role = (
                    role if role in self._roles or len(self._roles) < _MOST_ROLES else _OTHER_ROLES
                )
                self._roles.add(role)
                index = next(i for i in itertools.count(tried[role]) if f"{role}-{i}" not in taken)
                tried[role] = index + 1
                self._names[process.number] = f"{role}-{index}" if process.number else role


def _seconds_until_limit(processes: list[RunningProcess]) -> float:
    """The limit is the job's, so all the processes that grow use up the same room."""
    growing = [process.growth for process in processes if process.growth]
    rooms = [each.forecast.seconds * bytes_per_second(each) for each in growing if each.forecast]
    rate = sum(bytes_per_second(each) for each in growing if each.forecast)
    return min(rooms) / rate if rate > 0 else math.inf


def _figures(name: str, process: RunningProcess, seconds_left: float) -> ProcessFigures:
    sample, growth = process.sample, process.growth
    values = {
        "leak": float(process.leak is not None),
        "resident_bytes": sample.resident,
        "growth_bytes_per_second": bytes_per_second(growth) if growth else 0,
        "seconds_until_limit": seconds_left if growth and growth.forecast else math.inf,
    }
    if sample.heap:
        values["live_bytes"] = sample.live
    cause = cause_of(process.leak) if process.leak else None
    return ProcessFigures(name, process.pid, values, sample.seconds, cause)
