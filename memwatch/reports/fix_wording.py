"""What `memwatch fix` found, in words."""

from collections.abc import Sequence

from memwatch.model import SIGNALS, Run, SignalName
from memwatch.model.fix import Fix
from memwatch.reports.text import Row
from memwatch.units import counted, format_size


def and_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def growth_left(before: float, after: float, signal: SignalName, unit: str) -> str:
    kind = SIGNALS[signal]
    old, new = (
        format_size(r) if kind.is_memory else counted(r, kind.unit) for r in (before, after)
    )
    share = after / before if before else 1
    left = "under 0.1%" if share < 0.001 else f"{share:.1%}"
    return f"{old} per {unit} before, {new} after ({left} is left)"


def headline(run: Run, fix: Fix) -> str:
    if fix.patch:
        return f"{'applied' if fix.applied else 'patch'}: {and_list(fix.candidates[-1].edits)}"
    if run.results[0].verdict == "leak":
        return "no patch: the leak remains"
    return "no patch: there is no leak" if not run.exit_code else "no patch: there is no verdict"


def rows(fix: Fix) -> list[Row]:
    found = [
        Row("refused", f"{and_list(each.edits)}: {each.checks[-1].detail}")
        for each in fix.candidates
        if not each.is_accepted
    ]
    found += [Row("no edit", obstacle) for obstacle in fix.obstacles]
    found += [Row(check.name, check.detail) for check in fix.checks]
    return found + [Row("" if i else "not checked", text) for i, text in enumerate(fix.not_checked)]
