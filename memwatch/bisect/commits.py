"""The search over the commits of the user's repository."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from memwatch.bisect.bracket import Bracket
from memwatch.bisect.git import Repository
from memwatch.bisect.measuring import Prepared
from memwatch.bisect.reference import leaks_faster
from memwatch.bisect.search import Search
from memwatch.bisect.target_file import TargetFile
from memwatch.bisect.work_tree import WorkTree
from memwatch.errors import MemwatchError
from memwatch.model.bisect import SHORT_COMMIT, Bisect
from memwatch.processes.interpreter import Interpreter


@dataclass(frozen=True)
class CommitRange:
    good: str
    bad: str


class Commits:
    def __init__(
        self,
        target: TargetFile,
        ends: CommitRange,
        scratch: Path,
        python: Interpreter,
        *,
        build: bool,
    ) -> None:
        self._ends = ends
        self._repository = repository = Repository(Path.cwd())
        self._good, self._bad = repository.commit(ends.good), repository.commit(ends.bad)
        base = repository.merge_base(self._good, self._bad)
        if self._good == self._bad:
            raise MemwatchError(f"{ends.good} and {ends.bad} are one commit; give an older --good")
        if base == self._bad:
            raise MemwatchError(
                f"the ends are in the wrong order: {ends.good} is newer than {ends.bad}; "
                "give the older one as --good"
            )
        if base is None:
            raise MemwatchError(
                f"{ends.good} and {ends.bad} share no history; give an ancestor as --good, "
                "or fetch more of a shallow clone"
            )
        self._path = repository.path(self._bad, base)
        self._work_tree = WorkTree(repository, target, scratch, python, build=build)
        self.answer = Bisect(target=target.text)
        if repository.has_uncommitted_changes():
            self._note("uncommitted changes to tracked files were not measured")
        if not (build or all(self._work_tree.projects.values())):
            self._note(
                "this project is installed, but not in editable mode, so the step may have "
                "imported that copy at every commit; add --build to install each commit"
            )

    def subject(self, version: str) -> str:
        return self._repository.subject(version)

    def oldest_first(self, versions: list[str]) -> list[str]:
        return self._repository.oldest_first(versions)

    def prepare(self, version: str) -> Prepared:
        return self._work_tree.prepare(version)

    def search(self, search: Search) -> None:
        if not self._ends_differ(search):
            return
        # Where --good is on another branch, the commit that both ends share is not known yet.
        search.outcome(self._path[-1])
        bracket = search.boundary(self._path, explain=True)
        if not bracket:
            self._note(f"{self._ends.bad} did not leak in every run; try a longer --budget")
        elif not bracket.good:
            self._note(
                f"no commit before {bracket.bad[:SHORT_COMMIT]} was found to be good; "
                "try an older --good"
            )
        while bracket and bracket.good:
            self.answer = replace(
                self.answer,
                last_good=bracket.good,
                first_bad=bracket.bad,
                maybe_first_bad=bracket.between[::-1],
            )
            bracket = self._in_merged_branch(search, bracket)

    def _ends_differ(self, search: Search) -> bool:
        good_name, bad_name = self._ends.good, self._ends.bad
        bad = search.survey(self._bad)
        if not bad:
            self._note(f"{bad_name} could not be measured, so there is no leak to search for")
            return False
        if bad.verdict == "leak":
            search.look_for(self._bad)
            search.outcome(self._good)
            if not search.step(self._good).rate:
                return True
        good = search.survey(self._good)
        if bad.verdict != "leak":
            if good and good.verdict == "leak":
                raise MemwatchError(
                    f"the ends are in the wrong order: --good {good_name} leaks, and --bad "
                    f"{bad_name} does not; give a leaking commit as --bad, and an older --good"
                )
            self._note(f"the step does not leak at {bad_name}; give a leaking commit as --bad")
            return False
        if good and not leaks_faster(bad, good):
            self._note(
                f"{good_name} leaks about as fast as {bad_name}, or faster; try an older --good"
            )
            return False
        if good and good.verdict == "leak":
            search.look_for(self._bad, self._good)
        return True

    def _in_merged_branch(self, search: Search, bracket: Bracket) -> Bracket | None:
        """Where the first bad commit is a merge, the boundary in the branch that it brought in."""
        assert bracket.good
        followed = bracket.between[0] if bracket.between else bracket.good
        for parent in self._repository.parents(bracket.bad):
            if parent == followed or search.outcome(parent) == "good":
                continue
            if base := self._repository.merge_base(parent, bracket.good):
                search.outcome(base)
                path = [bracket.bad, *self._repository.path(parent, base)]
                inner = search.boundary(path, explain=True)
                if inner and inner.good and inner.bad != bracket.bad:
                    return inner
            self._note(
                f"{bracket.bad[:SHORT_COMMIT]} is a merge; "
                f"the leak may come from its parent {parent[:SHORT_COMMIT]}"
            )
        return None

    def _note(self, note: str) -> None:
        self.answer = replace(self.answer, notes=[*self.answer.notes, note])
