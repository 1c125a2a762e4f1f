"""The search over the releases of one package."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from memwatch.bisect.bracket import Bracket
from memwatch.bisect.measuring import Prepared, Unusable
from memwatch.bisect.overlays import Installed, lay_over
from memwatch.bisect.reference import leaks_faster, leaks_in, rate_of
from memwatch.bisect.search import Search
from memwatch.bisect.uv import Refused, Uv
from memwatch.errors import MemwatchError, nearest
from memwatch.model import Result
from memwatch.model.bisect import Bisect
from memwatch.processes.interpreter import Interpreter

_MOST_EXCLUSIONS = 12


@dataclass(frozen=True)
class PackageRange:
    name: str
    ends: tuple[Version, Version] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, equals, ends = (part.strip() for part in text.partition("=="))
        low, _, high = ends.partition("..")
        try:
            name = canonicalize_name(name, validate=True)
            if not equals:
                return cls(name)
            first, last = Version(low), Version(high)
        except (InvalidName, InvalidVersion):
            raise MemwatchError(
                f"--package {text!r} is not NAME or NAME==LOW..HIGH; write it like h5py==3.11..3.16"
            ) from None
        if first == last:
            raise MemwatchError(f"the range holds only {name} {low}; give two different ends")
        if first > last:
            raise MemwatchError(f"the ends are in the wrong order; write {name}=={high}..{low}")
        return cls(name, (first, last))


class Releases:
    def __init__(
        self, target: str, wanted: PackageRange, scratch: Path, python: Interpreter, *, build: bool
    ) -> None:
        self._target, self._name, self._ends = target, wanted.name, wanted.ends
        self._scratch, self._build = scratch, build
        self._uv = Uv(scratch, python.executable, build=build)
        self._installed = Installed(python)
        self._current = self._installed.versions.get(self._name)
        self._prepared: dict[str, Prepared] = {}
        try:
            self.versions = [str(version) for version in self._list()]
        except Refused as error:
            raise MemwatchError(
                f"{error}; check the user name and password in the index settings of uv or pip"
            ) from None
        except Unusable as error:
            raise MemwatchError(
                f"the package index cannot be read ({error}); "
                "check the network and the index settings of uv or pip"
            ) from None
        self.answer = Bisect(target=target, package=self._name)

    def subject(self, version: str) -> str:
        return "installed" if Version(version) == self._current else ""

    def oldest_first(self, versions: list[str]) -> list[str]:
        return sorted(versions, key=Version)

    def prepare(self, version: str) -> Prepared:
        if Version(version) == self._current:
            return Prepared(target=self._target, folder=Path.cwd())
        if version not in self._prepared:
            # The name marks it as library code. In a folder named site-packages, TensorFlow
            # would also load the kernels of the installed release.
            folder = self._scratch / version / "dist-packages"
            shutil.rmtree(folder, ignore_errors=True)
            changed = lay_over(self._name, version, folder, self._installed, self._uv)
            self._prepared[version] = Prepared(
                target=self._target, folder=Path.cwd(), overlays=[folder], changed=changed
            )
        return self._prepared[version]

    def search(self, search: Search) -> None:
        if start := self._leaking_release(search):
            search.look_for(start)
            self._search_both_ways(search, start)
            # A large leak that every release has can hide a smaller one that only some have.
            if not self.answer.found and (slowest := self._with_fewer_leaks(search, start)):
                search.look_for(start, slowest)
                self.answer = replace(self.answer, notes=[])
                self._search_both_ways(search, start)
        if self._prepared:
            self._note(
                f"downloads are cached in {self._uv.cache_folder()}; `uv cache clean` clears it"
            )

    def _list(self) -> list[Version]:
        name, current = self._name, self._current
        bounds = f">={self._ends[0].public},<={self._ends[1].public}" if self._ends else ""
        found = set(self._uv.releases(name, bounds))
        if not found and not self._uv.best(name, ""):
            hint = nearest(name, self._installed.versions.keys() - {name})
            raise MemwatchError(
                f"the index has no package {name}{self._fitting}; "
                f"{hint or 'check the name and the index settings of uv or pip'}"
            )
        if not (self._ends or current):
            raise MemwatchError(f"{name} is not installed; give a range, as in {name}==LOW..HIGH")
        for end in self._ends or ():
            if end == current or end in found:
                continue
            if not (named := self._uv.best(name, f"=={end}")):
                usable = f"{min(found)}..{max(found)}" if len(found) > 1 else "a wider range"
                raise MemwatchError(f"{name} has no release {end}{self._fitting}; try {usable}")
            found.add(named)
        if current and (
            not self._ends or self._ends[0] <= Version(current.public) <= self._ends[1]
        ):
            found = {version for version in found if version.public != current.public} | {current}
        return sorted(found)

    @property
    def _fitting(self) -> str:
        return " for this Python" if self._build else " with a wheel for this Python (see --build)"

    def _leaking_release(self, search: Search) -> str | None:
        """The release whose leak is searched for: the installed one, or an end of the range."""
        installed = str(self._current) if str(self._current) in self.versions else None
        surveyed: dict[str, Result] = {}
        if installed and (result := search.survey(installed)):
            surveyed[installed] = result
        if self._ends:
            surveyed |= _first_usable(self.versions, search)
            surveyed |= _first_usable(self.versions[::-1], search)
        leaking = [version for version, result in surveyed.items() if result.verdict == "leak"]
        if not leaking:
            self._note(self._why_nothing_leaks(list(surveyed)))
            return None
        # What the others leak as well is not the leak that came with a release.
        standing_out = [
            version
            for version in leaking
            if any(leaks_faster(surveyed[version], other) for other in surveyed.values())
        ]
        if installed in (standing_out or leaking):
            return installed
        return max(standing_out or leaking, key=lambda v: surveyed[v].bytes_per_iteration)

    def _why_nothing_leaks(self, clean: list[str]) -> str:
        if not clean:
            return "no release could be measured, so there is no leak to search for"
        names = " or ".join(sorted(clean, key=Version))
        return (
            f"the step does not leak with {self._name} {names}, and no other release was measured; "
            "give a range that begins or ends at a leaking release"
        )

    def _search_both_ways(self, search: Search, start: str) -> None:
        index = self.versions.index(start)
        older = search.boundary(self.versions[index::-1], explain=True)
        if older and older.good:
            self.answer = replace(
                self.answer,
                last_good=older.good,
                first_bad=older.bad,
                maybe_first_bad=older.between[::-1],
            )
        newer = search.boundary(self.versions[index:])
        if not (older and newer):
            self._note(f"{self._name} {start} did not leak in every run; try a longer --budget")
            return
        if newer.good:
            self.answer = replace(
                self.answer, first_fixed=newer.good, maybe_first_fixed=newer.between
            )
        self.answer = replace(self.answer, requirement=self._requirement(older, newer))
        among = "in the range" if self._ends else "on the index"
        if not older.good and self._ends and older.bad == self.versions[0]:
            self._note(f"{older.bad} already leaks; begin the range earlier to find where it came")
        elif not older.good:
            self._note(f"{older.bad} leaks, and no older release {among} was found to be good")
        if not newer.good:
            self._note(f"{newer.bad} leaks, and no newer release {among} was found to be fixed")

    def _with_fewer_leaks(self, search: Search, start: str) -> str | None:
        measured = {v: r for v in search.tried if (r := search.best_run(v).result)}
        bad = [version for version in measured if search.outcome(version) == "bad"]
        slowest = min(bad, key=lambda v: rate_of(measured[v], search.signal), default=start)
        if not leaks_faster(measured[start], measured[slowest]):
            return None
        many, few = (len(leaks_in(search.explained(version))) for version in (start, slowest))
        return slowest if many > few > 0 else None

    def _requirement(self, older: Bracket, newer: Bracket) -> str | None:
        """It also leaves out the skipped releases beside the bad ones, which may leak too."""
        public = {version: Version(version).public for version in self.versions}
        if older.good and newer.good:
            first, last = self.versions.index(older.good), self.versions.index(newer.good)
            if len(excluded := self.versions[first + 1 : last]) <= _MOST_EXCLUSIONS:
                return self._name + ",".join(f"!={public[version]}" for version in excluded)
        if newer.good:
            return f"{self._name}>={public[newer.good]}"
        return f"{self._name}<={public[older.good]}" if older.good else None

    def _note(self, note: str) -> None:
        self.answer = replace(self.answer, notes=[*self.answer.notes, note])


def _first_usable(versions: list[str], search: Search) -> dict[str, Result]:
    """An end of the range, or the nearest release that can be measured, in doubling steps."""
    index = 0
    while index < len(versions):
        if result := search.survey(versions[index]):
            return {versions[index]: result}
        index = max(1, 2 * index)
    return {}
