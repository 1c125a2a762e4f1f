"""The answer of a search over releases or commits, and every version that it tried."""

from typing import Literal

from msgspec import Struct

from memwatch.model.measurement import SignalName, Verdict

Outcome = Literal["good", "bad", "skipped"]
SHORT_COMMIT = 10


class BisectStep(Struct, frozen=True, kw_only=True):
    """One release or commit that was tried."""

    version: str
    outcome: Outcome
    verdict: Verdict | None = None
    rate: float | None = None
    """Growth per iteration of the search's signal, in that signal's unit."""
    detection_limit: float | None = None
    iterations: list[int] = []
    """The length of each run of this version."""
    subject: str = ""
    reason: str = ""
    """Why it was skipped."""
    changed: dict[str, str] = {}
    """The dependencies that this release needed in another version than the installed one."""


class Bisect(Struct, frozen=True, kw_only=True):
    target: str
    package: str | None = None
    """None in a search over commits."""
    last_good: str | None = None
    first_bad: str | None = None
    first_fixed: str | None = None
    maybe_first_bad: list[str] = []
    """The versions between `last_good` and `first_bad`, which have no outcome."""
    maybe_first_fixed: list[str] = []
    """The same, between the last bad version and `first_fixed`."""
    requirement: str | None = None
    signal: SignalName = "heap"
    notes: list[str] = []
    steps: list[BisectStep] = []
    """Oldest first."""

    @property
    def found(self) -> bool:
        return bool(self.first_bad or self.first_fixed)

    def label(self, version: str) -> str:
        return version_label(self.package, version)


def version_label(package: str | None, version: str) -> str:
    return f"{package} {version}" if package else version[:SHORT_COMMIT]
