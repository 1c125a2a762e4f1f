"""A program's own output, in which some lines have a memory figure, such as "RSS: 801 MB"."""

import contextlib
import functools
import re
from dataclasses import dataclass, field

from memwatch.model import FEWEST_EPOCHS
from memwatch.sources.logs import names
from memwatch.sources.logs.cells import number_and_unit, size_in_bytes, unit_name
from memwatch.sources.logs.curves import (
    MOST_SERIES,
    Choices,
    Curve,
    CurveFile,
    Unit,
    check_series_count,
)
from memwatch.sources.logs.dates import Dates
from memwatch.sources.logs.progress import Progress
from memwatch.sources.logs.text_blocks import Block

_LONGEST_LINE = 2_000
# The patterns are for text in lower case.
_MEMORY_WORD = r"mem|rss|ram\b|pss|uss|heap|resident|working.?set|alloc|reserved|gpu|cuda"
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?:e[+-]?\d+)?"
_UNIT = r"(?:[kmgt]i?b?|bytes|b)\b"
_FIGURE = re.compile(
    rf"(?<![\w./])([a-z_][\w./]*+(?: [a-z_][\w./]*+){{0,6}}?(?: ?[(\[]\w+[)\]])?)[\"']?"
    rf"(?: ?[:=] *[\"']?| +)({_NUMBER})(?![\d:]|[.,]\d)(?: ?({_UNIT}|%))?(?!\w)"
    rf"(?: ?/ ?({_NUMBER}) ?({_UNIT}|)|(/s))?"
    r"(?=((?: of)? (?:memory|ram|rss)\b(?! ?[:=]| \d))|)"
)
_LABEL = re.compile(
    r"(?<![a-z])(rank|pid|worker|gpu|cuda|device)[\"']?[ _:=#]{0,2}(\d+)"
    r"\b(?![.,]\d| ?(?:%|[kmg]i?b))"
)
_COUNT = re.compile(
    r"\b(?:global_)?(epoch|step|iter(?:ation)?|batch)[\"']?[ :=#\[]{1,3}(\d{1,15})"
    r"(?![\d.]*m?s\b)(?:/\d+)?\]?"
)
_DEVICE = re.compile(r"(?<![a-z])(?=(?:gpu|cuda)[ _:]?\d+\b(?![.,]\d| ?(?:%|[kmg]i?b)))")
_STAMP = re.compile(
    r"(?:\d{2,4}[-/.]\d\d[-/.]\d{2,4}[ t]|"
    r"(?:\d\d? )?\b(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
    r" +\d{1,4},? |^\W{0,2}|^[iwe]\d{4} )\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [ap]m\b)?"
)
_UNIX_STAMP = re.compile(r"(?:^\W{0,2}|(?:time|timestamp|ts)\"? ?[:=] ?)(1\d{9}(?:\.\d+)?)\b")
_ALLOCATOR_WORD = re.compile(r"\b(alloc|allocated|reserved)\b")


@dataclass
class _Figures:
    """One name's figures, placed by each clock that the log may turn out to have."""

    by_row: Curve
    by_time: Curve
    progress: Progress
    units: set[str] = field(default_factory=set)
    epochs: int = 0
    """How many of its figures came exactly one epoch after the one before."""
    last_epoch: int | None = None


class TrainingLog:
    """It is given every block that no other format claims."""

    def __init__(self, choices: Choices, name: str) -> None:
        self._choices, self._name = choices, name
        wanted = re.escape(choices.column.lower()) if choices.column else _MEMORY_WORD
        self._worth_reading = re.compile(rf"{wanted}|epoch")
        self._word = re.compile(wanted)
        self._label = _LABEL
        if choices.by:
            titles = "|".join(re.escape(title.lower()) for title in choices.labels) or "(?!)"
            self._label = re.compile(rf"(?<![a-z])({titles})[\"']?[ :=#]*[\"']?([\w.-]+)")
        self._figures: dict[tuple[str, tuple[tuple[str, str], ...]], _Figures] = {}
        self._dates = Dates()
        self._epoch: int | None = None

    def read(self, block: Block) -> None:
        text = block.text.lower().replace("\t", " ")
        if not self._worth_reading.search(text):
            return
        for line in text.split("\n"):
            if len(line) <= _LONGEST_LINE:
                if "epoch" in line:
                    counts = dict(_COUNT.findall(line))
                    self._epoch = int(counts["epoch"]) if "epoch" in counts else self._epoch
                if self._word.search(line):
                    self._read_line(line)

    def result(self) -> CurveFile | None:
        """None if it has no curve. A figure that stands only a few times is a start-up message."""
        found = [f for f in self._figures.values() if len(f.by_row.envelope) > FEWEST_EPOCHS]
        sized = [f for f in found if f.units or names.stated_unit(f.by_row.column)]
        found = sized if sized and not self._choices.unit else found
        if not found:
            return None
        check_series_count(len(self._figures), self._name)
        rows = sum(len(figures.by_row.envelope) for figures in found)
        file = CurveFile(
            "log with memory figures", [], "the time in each line", may_merge_series=True
        )
        is_timed = all(10 * len(f.by_time.envelope) >= 9 * len(f.by_row.envelope) for f in found)
        if not is_timed:
            per_epoch = 10 * (sum(figures.epochs for figures in found) + len(found)) >= 9 * rows
            file.counts = "epoch" if per_epoch else "sample"
            file.time = f"none, so each figure is one {file.counts}, and there is no rate per hour"
        for figures in found:
            curve = figures.by_time if is_timed else figures.by_row
            curve.unit, curve.limit = names.stated_unit(curve.column), figures.by_row.limit
            if figures.units:
                curve.unit = Unit(" and ".join(sorted(map(unit_name, figures.units))), 1, True)
            curve.on_gpu = names.is_on_gpu(curve.column) or (
                bool({"gpu", "cuda"} & set(curve.labels)) and "rss" not in curve.column
            )
            file.curves.append(curve)
        return file

    def _read_line(self, line: str) -> None:
        at = self._time_of(line)
        start, *devices = _DEVICE.split(line) if not self._choices.by else [line]
        labels = tuple(self._label.findall(start))
        self._read_part(start, labels, at)
        for part in devices:
            self._read_part(part, (*labels, *_LABEL.findall(part)), at)

    def _read_part(self, text: str, labels: tuple[tuple[str, str], ...], at: float | None) -> None:
        # Without its number, "GPU 0 memory" or "memory after epoch 3" reads as one name.
        text = _COUNT.sub(r"\1", _LABEL.sub(r"\1", text) if labels else text)
        for phrase, number, unit, limit, limit_unit, is_rate, after in _FIGURE.findall(text):
            title = _title(phrase + after, bool(unit or limit_unit), self._choices.column)
            if not title or is_rate or unit == "%":
                continue
            figures = self._figures.get((title, labels)) or self._new_figures(title, labels)
            if figures is None:
                continue
            with contextlib.suppress(ValueError):
                size = number_and_unit(number, ".")[0]
                if unit := unit or limit_unit:
                    size = size_in_bytes(size, unit)
                    figures.units.add(unit)
                elif figures.units:
                    continue  # the line was cut
                if limit and unit:
                    most = number_and_unit(limit, ".")[0]
                    figures.by_row.limit = size_in_bytes(most, limit_unit or unit)
                self._add(figures, size, at)

    def _add(self, figures: _Figures, size: float, at: float | None) -> None:
        restarts = len(figures.by_row.restarts)
        figures.by_row.envelope.add(figures.progress.position(self._epoch or 0), size)
        figures.epochs += figures.last_epoch is not None and self._epoch == figures.last_epoch + 1
        figures.last_epoch = self._epoch
        if at is not None:
            figures.by_time.envelope.add(at, size)
            if len(figures.by_row.restarts) > restarts:
                figures.by_time.restarts.append(at)

    def _new_figures(self, title: str, labels: tuple[tuple[str, str], ...]) -> _Figures | None:
        if len(self._figures) > MOST_SERIES:
            return None  # it is refused at the end, unless the log has another format
        by_row, by_time = (Curve(title, dict(labels)) for _ in range(2))
        progress = Progress(by_row.restarts, is_count=True, numbers_rows=True)
        figures = self._figures[title, labels] = _Figures(by_row, by_time, progress)
        return figures

    def _time_of(self, line: str) -> float | None:
        if stamp := _STAMP.search(line):
            with contextlib.suppress(ValueError):
                return self._dates.seconds(re.sub(r"^(\W+|[iwe]\d{4} )", "", stamp[0]))
        unix = _UNIX_STAMP.search(line)
        return float(unix[1]) if unix else None


@functools.lru_cache(maxsize=1_024)
def _title(phrase: str, has_unit: bool, wanted: str | None) -> str | None:
    """The name of the figure that follows the phrase, if that figure is memory in use."""
    if wanted is not None:
        return wanted if phrase.endswith(wanted.lower()) else None
    # A log's level and its labels' names may stand right before the figure's name.
    title = re.sub(r"^((info|debug|warning|rank|pid|worker|epoch|step|iter|batch) )+", "", phrase)
    meaning = names.meaning(title)
    is_sized = has_unit or names.stated_unit(title) is not None
    if not is_sized and title.count(" ") > 1:
        return None  # a sentence that mentions memory may end in any number
    is_likely = names.is_on_gpu(title) or _ALLOCATOR_WORD.search(names.words(title))
    return (
        title if meaning == "memory" or (meaning == "unknown" and is_sized and is_likely) else None
    )
