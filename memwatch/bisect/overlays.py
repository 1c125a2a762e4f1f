"""A release in a folder of its own, with the dependencies that the environment does not meet."""

import importlib.metadata
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from memwatch.bisect.measuring import Unusable
from memwatch.bisect.uv import Uv
from memwatch.processes.interpreter import Interpreter


class Installed:
    """The distributions of the user's environment."""

    def __init__(self, python: Interpreter) -> None:
        short = ".".join(python.version.split(".")[:2])
        self._markers = {"python_version": short, "python_full_version": python.version}
        self.versions: dict[str, Version] = {}
        self._distributions: dict[str, Distribution] = {}
        for distribution in importlib.metadata.distributions(path=python.worker_path()):
            try:
                name, version = canonicalize_name(distribution.name), Version(distribution.version)
            except (InvalidVersion, TypeError, AttributeError, KeyError):
                continue  # what an interrupted install left behind
            self.versions.setdefault(name, version)
            self._distributions.setdefault(name, distribution)

    def meets(self, requirement: Requirement, changed: Mapping[str, Version]) -> bool:
        """Whether it is met, down to its last dependency, once `changed` is laid over."""
        pending, seen = [requirement], set()
        while pending:
            wanted = pending.pop()
            name = canonicalize_name(wanted.name)
            version = changed.get(name) or self.versions.get(name)
            if version is None or not wanted.specifier.contains(version, prereleases=True):
                return False
            if name not in changed and (key := (name, frozenset(wanted.extras))) not in seen:
                seen.add(key)
                pending += self.requirements(self._distributions[name], wanted.extras)
        return True

    def requirements(
        self, distribution: Distribution, extras: Iterable[str] = ()
    ) -> list[Requirement]:
        found = []
        for line in distribution.requires or ():
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                continue  # old releases have some; the run shows whether it mattered
            marker = requirement.marker
            if not marker or any(
                marker.evaluate(self._markers | {"extra": extra}) for extra in ("", *extras)
            ):
                found.append(requirement)
        return found


def lay_over(name: str, version: str, folder: Path, installed: Installed, uv: Uv) -> dict[str, str]:
    """Install a release into `folder`. Gives the dependencies that had to come with it."""
    try:
        uv.install([f"{name}=={version}"], folder)
        release = next(iter(importlib.metadata.distributions(path=[str(folder)])))
        changed = _changes(name, Version(version), installed.requirements(release), installed, uv)
        if changed:
            uv.install([f"{other}=={pin}" for other, pin in changed.items()], folder)
    except Unusable as error:
        raise Unusable(f"it does not install: {error}") from None
    return {other: str(pin) for other, pin in sorted(changed.items())}


def _changes(
    name: str, version: Version, needs: list[Requirement], installed: Installed, uv: Uv
) -> dict[str, Version]:
    """Only unmet requirements go to the index, which may lack what the user has installed."""
    changed: dict[str, Version] = {}
    unmet: list[Requirement] = []
    limits = [f"{need.name}{need.specifier}" for need in needs]
    # A change can break a dependency that was fine, which then has to change too.
    while more := [
        need
        for need in needs
        if need not in unmet and not installed.meets(need, changed | {name: version})
    ]:
        unmet += more
        pins = uv.resolve(
            map(str, unmet),
            constraints=[*limits, f"{name}=={version}"],
            preferred=[f"{other}=={pin}" for other, pin in installed.versions.items()],
        )
        changed = {
            other: pin
            for other, pin in pins.items()
            if other != name and pin != installed.versions.get(other)
        }
    return changed
