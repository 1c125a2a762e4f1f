"""What the user is told about a job's growth while it runs, and when that is taken back."""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from memwatch.model import Result
from memwatch.model.events import Noted
from memwatch.model.journal import ChildRecord, LoopKey
from memwatch.reports.text import one_line
from memwatch.reports.wording import plain_text
from memwatch.session.recording import Recording
from memwatch.units import format_duration

Kind = Literal["suspected", "confirmed", "explained", "near_limit", "withdrawn"]

_LEAST_SECONDS_TO_REPEAT = 60.0
"""With less time left than this, there is none to act on another warning."""


class Alert(NamedTuple):
    kind: Kind
    process: int
    """Its number in the journal."""
    result: Result
    text: str


class Finding(NamedTuple):
    """The latest word on a loop that grows."""

    result: Result
    is_leak: bool
    """Whether memwatch stands by it."""


@dataclass
class _Warning:
    key: LoopKey
    at: float
    """The time in the job at which it was first given."""
    is_confirmed: bool
    causes: frozenset[object]
    """The holders, or else the lines, that the user has been told of."""
    seconds_left: float
    """Until the limit, when the user was last warned."""
    is_leak: bool
    """The other kind of warning is of a cap that lies beyond the memory limit."""


class Alerts:
    """Children with the same role share their warnings."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._journal = recording, recording.journal
        self._warnings: dict[LoopKey | str, _Warning] = {}
        self.findings: dict[LoopKey, Finding] = {}
        """Also for the children whose warning another one has given."""
        self._has_ended_in_a_leak = False
        """The end is reported twice: by the job's agent, and by its watcher."""
        self.listeners: list[Callable[[Alert], None]] = []
        """Each hears of every alert. They must neither wait nor raise."""

    @property
    def are_standing(self) -> bool:
        return bool(self._warnings)

    def is_standing(self, key: LoopKey) -> bool:
        return key in self.findings

    def warn(self, key: LoopKey, result: Result, doubt: str) -> None:
        """Warns once, again when it is sure or has a new cause, and as the time left halves."""
        was_leak = key in self.findings and self.findings[key].is_leak
        self.findings[key] = Finding(
            result, result.verdict != "bounded" and (was_leak or not doubt)
        )
        subject = self._subject(key)
        old = self._warnings.get(subject)
        new = _Warning(
            key,
            old.at if old else self._journal.seconds,
            is_confirmed=not doubt or bool(old and old.is_confirmed),
            causes=frozenset(_first_cause(result)).union(old.causes if old else ()),
            seconds_left=result.forecast.seconds if result.forecast else math.inf,
            is_leak=result.verdict != "bounded",
        )
        if not (kind := _news(old, new)):
            return
        self._warnings[subject] = new
        result = self._named(key, result)
        text = plain_text(result, brief=True)
        if kind == "suspected":
            headline = one_line(f"growing  {result.name}  {result.summary}")
            rows = text.splitlines()[1:]
            text = "\n".join([headline, *rows, f"  This is not called a leak yet: {doubt}."])
        say(text)
        self._tell(Alert(kind, key[0], result, text))
        if kind == "confirmed" and new.seconds_left <= _LEAST_SECONDS_TO_REPEAT:
            self._tell(Alert("near_limit", key[0], result, text))  # no later warning will say it

    def reconsider(self, key: LoopKey, result: Result) -> None:
        """Withdraws the warning about a loop if its samples now pass."""
        if result.exit_code or result.forecast:
            return
        del self.findings[key]
        subject = self._subject(key)
        if (warning := self._warnings.get(subject)) and warning.key == key:
            if others := [other for other in self.findings if self._subject(other) == subject]:
                warning.key = others[0]
            else:
                self._withdraw(subject, self._named(key, result))

    def settle(self, final: Result) -> None:
        """Withdraws every warning that the verdict on the whole job does not bear out."""
        is_leak = final.verdict == "leak"
        is_known = self._has_ended_in_a_leak or any(
            warning.is_leak and warning.is_confirmed for warning in self._warnings.values()
        )
        self._has_ended_in_a_leak |= is_leak
        for subject, warning in list(self._warnings.items()):
            if warning.is_leak and not is_leak:
                self._withdraw(subject, final)
        self._warnings.clear()
        self.findings = {key: Finding(f.result, is_leak) for key, f in self.findings.items()}
        if is_leak and not is_known:
            # The job ended before the leak was certain. Only the terminal gets the final result.
            pids = {process.pid for process in final.processes if process.verdict == "leak"}
            children = self._journal.children.items()
            process = next((number for number, c in children if c.started.pid in pids), 0)
            self._tell(Alert("confirmed", process, final, plain_text(final, brief=True)))

    def _withdraw(self, subject: LoopKey | str, result: Result) -> None:
        warning = self._warnings.pop(subject)
        what = "leak warning" if warning.is_confirmed and warning.is_leak else "notice of growth"
        when = format_duration(warning.at)
        text = one_line(f"withdrawn  {result.name}  the {what} at {when}; now: {result.summary}")
        say(text)
        self._recording.add(Noted(f"the {what} at {when} was withdrawn"))
        if warning.is_confirmed:
            self._tell(Alert("withdrawn", warning.key[0], result, text))

    def _subject(self, key: LoopKey) -> LoopKey | str:
        child = self._journal.children.get(key[0])
        return child.started.role if child else key

    def _named(self, key: LoopKey, result: Result) -> Result:
        child = self._journal.children.get(key[0])
        return replace(result, name=f"{result.name}, {name_of(child)}") if child else result

    def _tell(self, alert: Alert) -> None:
        for listener in self.listeners:
            listener(alert)


def _first_cause(result: Result) -> list[object]:
    return [
        leak.holder.expression if leak.holder else tuple((s.file, s.line) for s in leak.sites[:1])
        for leak in (result.diagnosis.leaks[:1] if result.diagnosis else [])
    ]


def _news(old: _Warning | None, new: _Warning) -> Kind | None:
    has_new_cause = old is not None and new.causes > old.causes
    if not new.is_confirmed:
        return "suspected" if old is None or has_new_cause else None
    if old is None or not old.is_confirmed or new.is_leak > old.is_leak:
        return "confirmed" if new.is_leak else "near_limit"
    if has_new_cause:
        return "explained"
    is_nearer = new.seconds_left < old.seconds_left / 2
    return "near_limit" if is_nearer and old.seconds_left > _LEAST_SECONDS_TO_REPEAT else None


def name_of(child: ChildRecord) -> str:
    return child.started.label


def say(text: str) -> None:
    """Prints on a line of its own, because a progress bar may be in the middle of one."""
    with contextlib.suppress(OSError, ValueError):
        print(f"\nmemwatch: {text}", file=sys.stderr, flush=True)
