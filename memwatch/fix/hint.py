"""Whether `run` and `watch` should mention `memwatch fix`. It runs nothing, and needs no LibCST."""

from collections.abc import Sequence

from memwatch.fix.edits.registry import edits_for, is_worth_trying
from memwatch.fix.project import Project
from memwatch.fix.target import Target
from memwatch.model import Result


def has_edit(result: Result, words: Sequence[str]) -> bool:
    is_module = words[0] == "-m"
    try:
        target = Target.parse(words[is_module:], is_module=is_module)
        project = Project(target.file)
        causes = project.causes(result, {}, project.root)
        return is_worth_trying(causes, [edits_for(cause) for cause in causes])
    except Exception:  # a built-in scenario raises, and a hint must never change an exit code
        return False
