"""What `memwatch fix` tried, and the patch that it accepted."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: Literal["growth", "behaviour", "source", "command"]
    passed: bool
    detail: str


class Candidate(Struct, frozen=True, kw_only=True):
    """A patch that was tried. Its checks end with the first one that failed."""

    edits: list[str]
    patch: str
    """A unified diff. A byte that is not UTF-8 stands as a lone surrogate."""
    after: float | None = None
    checks: list[Check] = []

    @property
    def is_accepted(self) -> bool:
        return all(check.passed for check in self.checks)


class Fix(Struct, frozen=True, kw_only=True):
    patch: str | None = None
    """The diff that was accepted."""
    before: float = 0.0
    """The growth of the result's signal in each of its units, without the patch."""
    after: float | None = None
    checks: list[Check] = []
    not_checked: list[str] = []
    obstacles: list[str] = []
    """Why a cause has no edit."""
    candidates: list[Candidate] = []
    applied: bool = False
