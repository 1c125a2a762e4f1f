"""The answer of a search in words."""

from memwatch.model import SIGNALS, SignalName
from memwatch.model.bisect import SHORT_COMMIT, Bisect, BisectStep
from memwatch.reports.text import Row
from memwatch.units import counted, format_size

TONES = {"good": "good", "bad": "bad", "skipped": "wary"}
_MOST_NAMES = 6


def headline(bisect: Bisect) -> str:
    parts = []
    for verb, version, maybe in (
        ("came with", bisect.first_bad, bisect.maybe_first_bad),
        ("is fixed in", bisect.first_fixed, bisect.maybe_first_fixed),
    ):
        if version and maybe:
            parts.append(f"{verb} one of {bisect.label(maybe[0])} to {short(bisect, version)}")
        elif version:
            parts.append(f"{verb} {bisect.label(version)}")
    return f"the leak {' and '.join(parts)}" if parts else "no boundary was found"


def short(bisect: Bisect, version: str) -> str:
    return version if bisect.package else version[:SHORT_COMMIT]


def rate_label(step: BisectStep, signal: SignalName) -> str:
    if step.rate is None:
        return ""
    if not SIGNALS[signal].is_memory:
        return counted(step.rate, SIGNALS[signal].unit)
    if step.detection_limit:
        return f"< {format_size(step.detection_limit)}"
    return format_size(step.rate) if step.rate else "no leak"


def rate_phrase(step: BisectStep, signal: SignalName) -> str:
    label = rate_label(step, signal)
    return f"{label} per iteration" if label not in ("", "no leak") else label


def remark(step: BisectStep) -> str:
    changed = ", ".join(f"{name} {version}" for name, version in step.changed.items())
    return "; ".join(filter(None, (step.subject, step.reason, changed and f"with {changed}")))


def answer_rows(bisect: Bisect) -> list[Row]:
    steps = {step.version: step for step in bisect.steps}
    order = list(steps)
    before_fix = order[: order.index(bisect.first_fixed)] if bisect.first_fixed in steps else []
    last_bad = next((v for v in reversed(before_fix) if steps[v].outcome == "bad"), None)
    rows = []
    for label, version, maybe in (
        ("last good", bisect.last_good, []),
        ("first bad", bisect.first_bad, bisect.maybe_first_bad),
        ("last bad", None if last_bad == bisect.first_bad else last_bad, []),
        ("first fixed", bisect.first_fixed, bisect.maybe_first_fixed),
    ):
        if version is None:
            continue
        text = bisect.label(version)
        if step := steps.get(version):
            text += f" ({step.subject})" if step.subject else ""
            text += f": {rate_phrase(step, bisect.signal)}"
        rows.append(Row(label, text))
        if maybe:
            hidden = (
                f"skipped versions hide the exact boundary: it may also be {_names(bisect, maybe)}"
            )
            rows.append(Row("", hidden))
    if bisect.requirement:
        rows.append(Row("require", bisect.requirement, True))
    return rows + [Row("note", note) for note in bisect.notes]


def _names(bisect: Bisect, versions: list[str]) -> str:
    names = [short(bisect, version) for version in versions]
    if len(names) > _MOST_NAMES:
        return f"any of the {len(names)} from {names[0]} to {names[-1]}"
    return " or ".join(names)
