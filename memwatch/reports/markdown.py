"""Markdown for a pull request or a job summary."""

import re

from memwatch.model import Result, Run
from memwatch.model.bisect import Bisect
from memwatch.reports import bisect_wording, wording
from memwatch.reports.text import one_line, printable

_MOST_DETAILED = 50  # GitHub drops a job summary of over 1 MiB


def render_markdown(run: Run) -> str:
    if run.bisect:
        return _search(run, run.bisect)
    results = wording.worst_first(run.results)
    lines = [f"## memwatch: {wording.outcome(run)}", "", wording.tally(results), ""]
    lines += [
        f"| verdict | scenario | {wording.rate_heading(results)} | RSS delta |",
        "| --- | --- | ---: | ---: |",
    ]
    lines += [_table_row(result) for result in results]
    if run.comparison:
        rows = wording.comparison_rows(run.comparison)
        lines += ["", "### Against the baseline", "", _block(wording.aligned(rows))]
    failing = [result for result in results if result.exit_code]
    for result in failing[:_MOST_DETAILED]:
        lines += ["", _block(f"{wording.plain_text(result)}\n{wording.failure_text(result)}")]
    if len(failing) > _MOST_DETAILED:
        lines += ["", f"{len(failing) - _MOST_DETAILED} more are explained in the HTML report."]
    return "\n".join([*lines, "", _cell(wording.versions(run)), ""])


def _search(run: Run, search: Bisect) -> str:
    answer = [one_line(wording.outcome(run)), wording.aligned(bisect_wording.answer_rows(search))]
    lines = ["## memwatch bisect", "", _block("\n".join(answer)), ""]
    lines += ["| version | outcome | per iteration | |", "| --- | --- | ---: | --- |"]
    for step in search.steps:
        rate = bisect_wording.rate_label(step, search.signal).replace("<", "&lt;")
        remark = bisect_wording.remark(step)
        cells = (_cell(search.label(step.version)), step.outcome, rate, remark and _cell(remark))
        lines.append(f"| {' | '.join(cells)} |")
    for result in run.results[:1] if search.first_bad else ():
        lines += ["", _block(wording.plain_text(result))]
    return "\n".join([*lines, ""])


def _table_row(result: Result) -> str:
    verdict = wording.verdict_label(result)
    cells = (
        f"**{verdict}**" if result.exit_code else verdict,
        _cell(result.name),
        wording.growth_label(result).replace("<", "&lt;"),
        wording.rss_label(result),
    )
    return f"| {' | '.join(cells)} |"


def _cell(text: str) -> str:
    """As code, where no markup, link, mention or formula takes effect."""
    line = one_line(text, 200)
    ticks = _ticks_around(line, 1)
    return f"{ticks} {line} {ticks}".replace("|", r"\|")


def _block(text: str) -> str:
    ticks = _ticks_around(text, 3)
    return f"{ticks}text\n{printable(text).rstrip()}\n{ticks}"


def _ticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
