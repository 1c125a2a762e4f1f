"""Results on a terminal, or as plain lines in a pipe."""

import bisect
import itertools
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from memwatch.model import SIGNALS, Plan, Result, Run
from memwatch.model.bisect import Bisect
from memwatch.model.fix import Fix
from memwatch.reports import bisect_wording, fix_wording, wording
from memwatch.reports.job_wording import plan_rows
from memwatch.reports.log_wording import reading_rows
from memwatch.reports.text import BARS, Row, one_line, printable, sparkline
from memwatch.units import format_size, plural

_ASCII_BARS = str.maketrans(BARS, "_.-=+*%#")
_FIGURES_WIDTH = 38
_SPARK_LENGTH = 12
_PIPE_WIDTH = 1000  # a log viewer wraps by itself, and grep needs whole lines
_MOST_EPOCH_ROWS = 12
_MOST_FIXED_EPOCH_ROWS = 30
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
STYLES = {"bad": "bold red", "wary": "yellow", "good": "green"}


def make_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def verdict_text(result: Result) -> Text:
    return Text(wording.verdict_label(result), STYLES[wording.tone(result)])


def headline(result: Result) -> Text:
    name = Text(one_line(result.name), "bold")
    return Text("  ").join([verdict_text(result), name, Text(one_line(result.summary))])


def print_run(run: Run, console: Console, *, verbose: bool = False) -> None:
    if run.bisect:
        _print_bisect(run, run.bisect, console)
        return
    if run.fix:
        _print_fix(run, run.fix, console)
        return
    alone = len(run.results) == 1
    _print_what_was_read(run.results, console)
    for result in run.results:
        # With a baseline, only the results that fail need their details.
        news = not run.comparison and (result.diagnosis or result.notes or result.job)
        if alone or verbose or result.exit_code or news:
            _print_details(
                result, console, epochs=verbose or (alone and not result.job), verbose=verbose
            )
    if run.results:
        print_table(console, _summary_table(run.results, console))
    print_comparison(run, console)
    console.print(f"{wording.outcome(run)}: {wording.tally(run.results)}")


def print_comparison(run: Run, console: Console) -> None:
    if run.comparison:
        console.print("\nAgainst the baseline:")
        print_rows(wording.comparison_rows(run.comparison), console)


def _print_bisect(run: Run, search: Bisect, console: Console) -> None:
    kind = one_line(search.package or "commit")
    table = plain_table(kind, "outcome", "per iteration", "runs", "", right=(2, 3))
    for column in table.columns[:-1]:
        column.no_wrap = True
    for step in search.steps:
        table.add_row(
            Text(one_line(bisect_wording.short(search, step.version))),
            Text(step.outcome, STYLES[bisect_wording.TONES[step.outcome]]),
            bisect_wording.rate_label(step, search.signal),
            str(len(step.iterations)),
            Text(one_line(bisect_wording.remark(step))),
        )
    if search.steps:
        console.print()
        print_table(console, table)
        console.print()
    for result in run.results[:1] if search.first_bad else ():
        _print_details(result, console, epochs=False, verbose=False)
    console.print(Text(one_line(wording.outcome(run)), "bold"))
    print_rows(bisect_wording.answer_rows(search), console)


def _print_fix(run: Run, fix: Fix, console: Console) -> None:
    result = run.results[0]
    if fix.patch:
        console.print(headline(result))
        rows = wording.detail_rows(result)
        print_rows([row for row in rows if row.label in ("allocated at", "held by")], console)
        console.print()
        _print_diff(fix.patch, console)
        console.print()
    else:
        _print_details(result, console, epochs=False, verbose=False)
    console.print(Text(one_line(fix_wording.headline(run, fix)), "bold"))
    print_rows(fix_wording.rows(fix), console)


def _print_diff(patch: str, console: Console) -> None:
    """A pipe gets the exact bytes, so that `git apply` takes the whole output."""
    if not console.is_terminal and (stream := getattr(console.file, "buffer", None)):
        console.file.flush()
        stream.write(patch.encode(errors="surrogateescape"))
        return
    for line in patch.removesuffix("\n").split("\n"):
        style = _DIFF_STYLES.get(line[:1], "")
        console.print(Text(printable(line.removesuffix("\r")), style), soft_wrap=True)


def _print_what_was_read(results: Sequence[Result], console: Console) -> None:
    """Before any verdict on a curve, because a verdict on the wrong column is worth nothing."""
    logs = (result.log for result in results if result.log and result.log.curve)
    for _, of_one_file in itertools.groupby(logs, key=lambda log: (log.format, log.lines)):
        print_rows(list(reading_rows(list(of_one_file))), console, indent=0)
        console.print()


def print_plan(name: str, plan: Plan, console: Console) -> None:
    console.print(Text("plan  ") + Text(one_line(name), "bold"))
    print_rows(list(plan_rows(plan)), console)
    console.print()


def print_job(result: Result, console: Console, *, verbose: bool) -> None:
    """Prints briefly, because it follows the job's own output."""
    console.print(Text("\nmemwatch: ") + headline(result))
    print_rows(wording.detail_rows(result), console)
    if verbose and result.is_measured and len(result.samples) > 1:
        print_table(console, _epoch_table(result, every=True), indent=2)


def print_table(console: Console, table: Table, indent: int = 0) -> None:
    """Without the trailing spaces that rich pads each line with."""
    for line in console.render_lines(Padding(table, (0, 0, 0, indent), expand=False), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        if console.options.ascii_only:
            text.plain = text.plain.translate(_ASCII_BARS)
        text.rstrip()
        console.print(text, soft_wrap=True)


def plain_table(*headers: str, right: Sequence[int] = ()) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headers), header_style="dim")
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in right else "left", overflow="fold")
    return table


def print_rows(rows: Sequence[Row], console: Console, indent: int = 2) -> None:
    table = plain_table("", "")
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(Text(row.label, "dim"), Text(one_line(row.text)))
    if rows:
        print_table(console, table, indent)


def _print_details(result: Result, console: Console, *, epochs: bool, verbose: bool) -> None:
    console.print(headline(result))
    printed = list(reading_rows([result.log])) if result.log and result.log.curve else []
    print_rows([row for row in wording.detail_rows(result) if row not in printed], console)
    for line in printable(wording.failure_text(result)).splitlines():
        console.print(Text(f"  | {line}".rstrip()), soft_wrap=True)
    if epochs and result.is_measured and len(result.samples) > 1:
        console.print()
        print_table(console, _epoch_table(result, every=verbose), indent=2)
    console.print()


def _epoch_table(result: Result, *, every: bool) -> Table:
    """A row for each epoch. If there are many, they are grouped."""
    counts = ("sample" if result.job else "epoch", plural(result.unit))
    table = plain_table(*counts, "RSS", "RSS delta", "live delta", right=range(5))
    samples = result.samples
    lengths = {after.iteration - before.iteration for before, after in itertools.pairwise(samples)}
    shown = list(range(len(samples)))
    most = _MOST_EPOCH_ROWS if len(lengths) > 1 else _MOST_FIXED_EPOCH_ROWS + 1
    if not every and len(samples) > most:
        shown = sorted({0, 1, *_evenly_spaced(result, _MOST_EPOCH_ROWS // 2)})
    for start, end in itertools.pairwise(shown):
        before, after = samples[start], samples[end]
        table.add_row(
            str(end) if end == start + 1 else f"{start + 1}-{end}",
            f"{after.iteration:,}",
            format_size(after.rss),
            format_size(after.rss - before.rss, signed=True),
            format_size(after.heap - before.heap, signed=True),
        )
    return table


def _summary_table(results: Sequence[Result], console: Console) -> Table:
    headers = ("scenario", "verdict", wording.rate_heading(results), "RSS delta", "trend", "time")
    table = plain_table(*headers, right=(2, 3, 5))
    for column in table.columns[1:]:
        column.no_wrap = True
    # On a narrow terminal, the sparkline is dropped before the names are shortened.
    taken = max(len(r.name) + len(wording.verdict_label(r)) for r in results) + _FIGURES_WIDTH
    length = max(len("trend"), min(_SPARK_LENGTH, console.width - taken))
    for result in results:
        table.add_row(
            Text(one_line(result.name)),
            verdict_text(result),
            wording.growth_label(result),
            wording.rss_label(result),
            _trend(result, length),
            f"{result.seconds:.1f} s" if result.seconds else "",
        )
    return table


def _trend(result: Result, length: int) -> str:
    if len(result.samples) < 3:
        return ""
    picked = (result.samples[index] for index in _evenly_spaced(result, length))
    # Noise below the detection limit is drawn as a flat line.
    noise = (result.detection_limit or 0) * result.iterations
    quiet = SIGNALS[result.signal].is_memory and not result.growth
    values = [getattr(sample, result.signal) or 0 for sample in picked]
    return sparkline(values, max(1, 2 * noise if quiet else 0))


def _evenly_spaced(result: Result, count: int) -> list[int]:
    """The indexes of samples at even steps of iterations, after the warm-up epoch."""
    iterations = [sample.iteration for sample in result.samples]
    marks = (iterations[-1] * step / count for step in range(1, count + 1))
    return [max(1, bisect.bisect_left(iterations, mark)) for mark in marks]
