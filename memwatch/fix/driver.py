"""From a target to a patch: measure, derive edits, and try them until one passes every check."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.fix import growth, patches, their_patch
from memwatch.fix.bench import Bench, Failed
from memwatch.fix.checks import Checker, Progress, Proposal
from memwatch.fix.edit import Cause, Edit
from memwatch.fix.edits.registry import edits_for, is_worth_trying
from memwatch.fix.patches import Contents
from memwatch.fix.project import SCRATCH_PREFIX, Project, remove_tree
from memwatch.fix.source import Unsafe
from memwatch.fix.target import Target
from memwatch.model import Result, Run
from memwatch.model.fix import Candidate, Check, Fix
from memwatch.model.options import Options
from memwatch.whole_files import read_whole

_MOST_CANDIDATES = 4
_PATIENCE, _LEAST_TIMEOUT = 5, 60.0
"""A candidate hangs if it takes this many times as long as the original."""


class Outcome(NamedTuple):
    run: Run
    root: Path
    before: Contents
    after: Contents
    """The files that the accepted patch changes."""


def find_patch(
    target: Target, options: Options, progress: Progress, command: str | None, patch: Path | None
) -> Outcome:
    """`patch` is somebody else's, and is tried in place of memwatch's own."""
    project = Project(target.file)
    with _scratch_folder() as scratch:
        bench = Bench(project, target, options, scratch, options.timeout)
        before, theirs = (
            patches.read_patch(read_whole(patch), patch, project, bench.tree)
            if patch
            else (project.sources, {})
        )
        started = time.monotonic()
        with progress(f"measuring and explaining {target.name}"):
            run, seen = bench.measure_original()
        seconds, result = time.monotonic() - started, run.results[0]
        if result.verdict != "leak":
            return Outcome(replace(run, fix=Fix()), project.root, {}, {})
        bench.timeout = options.timeout or max(_LEAST_TIMEOUT, _PATIENCE * seconds)
        checker = Checker(bench, result, seconds, progress, command, [seen] if seen else [])
        search = _Search(checker, before)
        if patch:
            causes = (project.causes(result, changed, bench.tree) for changed in ({}, theirs))
            search.attempt(their_patch.proposal(str(patch), theirs, *causes))
        else:
            search.try_edits(result, {}, [])
        return Outcome(replace(run, fix=search.conclusion()), project.root, before, search.accepted)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX)).resolve()
    except OSError as error:
        raise MemwatchError(
            f"cannot make a temporary folder: {error.strerror}; set TMPDIR"
        ) from None
    try:
        yield folder
    finally:
        remove_tree(folder)


class _Search:
    def __init__(self, checker: Checker, before: Contents) -> None:
        self._checker, self._bench, self._before = checker, checker.bench, before
        self._candidates: list[Candidate] = []
        self._obstacles: list[str] = []
        self.accepted: Contents = {}

    def attempt(self, proposal: Proposal) -> Candidate:
        patch = patches.unified_diff(self._before, proposal.changed).decode(
            errors="surrogateescape"
        )
        rate, checks = self._checker.check(proposal)
        candidate = Candidate(edits=proposal.descriptions, patch=patch, after=rate, checks=checks)
        self._candidates.append(candidate)
        self.accepted = proposal.changed if candidate.is_accepted else {}
        return candidate

    def try_edits(self, result: Result, base: Contents, earlier: list[Edit]) -> None:
        """One edit for each cause of `result`, on top of the files in `base`."""
        choices = self._choices(self._bench.project.causes(result, base, self._bench.tree))
        for chosen in itertools.product(*choices) if choices else ():
            if self._is_over:
                return
            from memwatch.fix.rewriting import rewritten  # LibCST takes long to import

            try:
                changed = {**base, **rewritten(c for edit in chosen for c in edit.changes)}
            except Unsafe as obstacle:
                self._obstacles.append(str(obstacle))
                continue
            edits = [*earlier, *chosen]
            candidate = self.attempt(_proposal(edits, changed))
            still_grows = candidate.after is not None and not candidate.checks[0].passed
            if still_grows and not self._is_over:  # one cause can hide another
                with contextlib.suppress(Failed):
                    with self._checker.progress("explaining the growth that is left"):
                        left = self._bench.measure(changed, explain=True)[0].results[0]
                    self.try_edits(left, changed, edits)

    def conclusion(self) -> Fix:
        result = self._checker.result
        fix = Fix(before=growth.rate_of(result, result.signal), candidates=self._candidates)
        if self.accepted:
            last, not_checked = self._candidates[-1], self._checker.not_checked()
            return replace(
                fix, patch=last.patch, after=last.after, checks=last.checks, not_checked=not_checked
            )
        obstacles = list(dict.fromkeys(self._obstacles))
        if not (obstacles or self._candidates):
            obstacles = ["the cause was not found, so there is nothing to edit"]
        return replace(fix, obstacles=obstacles)

    @property
    def _is_over(self) -> bool:
        return bool(self.accepted) or len(self._candidates) >= _MOST_CANDIDATES

    def _choices(self, causes: list[Cause]) -> list[list[Edit]]:
        """The edits of each cause that has some."""
        found = [edits_for(cause) for cause in causes]
        for cause, each in zip(causes, found, strict=True):
            self._obstacles += [] if each.edits else each.obstacles or [_why_no_edit(cause)]
        return (
            [each.edits for each in found if each.edits] if is_worth_trying(causes, found) else []
        )


def _proposal(edits: list[Edit], changed: Contents) -> Proposal:
    proofs = [Check("source", True, text) for text in dict.fromkeys(e.proof for e in edits)]
    descriptions = list(dict.fromkeys(edit.description for edit in edits))
    dropped, limit = {edit.drops for edit in edits}, max(edit.limit for edit in edits)
    return Proposal(descriptions, changed, lambda *_: proofs, dropped, limit)


def _why_no_edit(cause: Cause) -> str:
    leak = cause.leak
    if leak.known:
        return f"no local edit was found for {leak.known.name}"
    if leak.holder and leak.holder.library:
        return f"{leak.holder.expression} belongs to {leak.holder.library}, which is not edited"
    if leak.holder:
        return f"no edit fits the way in which the project uses {leak.holder.expression}"
    return "no object of the project was found to hold the memory"
