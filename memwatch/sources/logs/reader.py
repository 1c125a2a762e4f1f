"""Telling a file's format, and reading it into journals."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import LogFindings
from memwatch.model.events import Started
from memwatch.model.journal import Journal
from memwatch.model.log_findings import CurveReading
from memwatch.sources.logs import mprof, tensorflow_log, tensorflow_net_log
from memwatch.sources.logs.curve_csv import CsvReader
from memwatch.sources.logs.curves import Choices, CurveFile
from memwatch.sources.logs.journals import (
    curve_journal,
    curve_resolution,
    ledger_journal,
    samples_journal,
)
from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.prometheus import is_prometheus, read_prometheus
from memwatch.sources.logs.samples_csv import curve_of, holds_samples, read_samples
from memwatch.sources.logs.series import Series, interleaved, series_of
from memwatch.sources.logs.table import Table, find_table
from memwatch.sources.logs.text_blocks import Block, TextBlocks
from memwatch.sources.logs.training_log import TrainingLog

_MOST_GROUPS = 1_000


@dataclass(frozen=True)
class _AllocationLog:
    title: str
    record: re.Pattern[str]
    read: Callable[[Iterable[Block]], Ledger]
    name_group: Callable[[Hashable], tuple[str, bool]]


_ALLOCATION_LOGS = (
    _AllocationLog(
        "TensorFlow memory log",
        tensorflow_log.RECORD,
        tensorflow_log.read_tensorflow_log,
        tensorflow_log.name_group,
    ),
    _AllocationLog(
        "TensorFlow.NET log",
        tensorflow_net_log.RECORD,
        tensorflow_net_log.read_tensorflow_net_log,
        tensorflow_net_log.name_group,
    ),
)


class Alternative(NamedTuple):
    """Another way to read a series, and what to ask the user if that changes the outcome."""

    journals: list[Journal]
    question: str


class Reading(NamedTuple):
    journal: Journal
    alternatives: Sequence[Alternative] = ()
    doubt: str | None = None
    """What to ask if it alone fails, where the series may not be memory at all."""


class LogReader:
    def __init__(
        self,
        stream: BinaryIO,
        started: Started,
        choices: Choices | None = None,
        on_read: Callable[[int], object] = bool,
    ) -> None:
        self._started, self._name, self._choices = started, started.name, choices or Choices()
        self._text = TextBlocks(stream, started.name, on_read)

    def journals(self) -> list[Journal]:
        return [reading.journal for reading in self.readings()]

    def readings(self) -> Iterable[Reading]:
        """One for an allocation log, or one for each series of a file of curves."""
        choices = self._choices
        if is_prometheus(self._text.start):
            return self._curves(read_prometheus(self._text.whole(), choices, self._name))
        remaining, output = iter(self._text), TrainingLog(choices, self._name)
        for block in remaining:
            blocks = itertools.chain([block], remaining)
            for log in _ALLOCATION_LOGS:
                if log.record.search(block.text):
                    return [Reading(self._allocations(log, blocks))]
            if mprof.RECORD.search(block.text):
                return self._curves(mprof.read_mprof(blocks))
            chosen = filter(None, (choices.column, choices.time_column))
            if block.first_line == 1 and (table := find_table(block, chosen)):
                return self._table(table, blocks)
            output.read(block)
        if file := output.result():
            return self._curves(file)
        cause = "has no line that memwatch knows" if self._text.lines else "is empty"
        raise MemwatchError(
            f"{self._name} {cause}; give CSV with a header and rows of time and memory, the JSON "
            "of a Prometheus range query, an mprof file, a TensorFlow or TensorFlow.NET memory "
            "log, or a log with four or more figures such as `RSS: 800 MB`"
        )

    def _allocations(self, log: _AllocationLog, blocks: Iterable[Block]) -> Journal:
        ledger = log.read(blocks)
        findings = LogFindings(
            format=log.title,
            lines=self._text.lines,
            allocations=ledger.allocations,
            groups=ledger.groups(log.name_group)[:_MOST_GROUPS],
            oddities=ledger.oddities.summary(),
        )
        return ledger_journal(self._started, ledger, findings)

    def _table(self, table: Table, blocks: Iterable[Block]) -> Iterator[Reading]:
        if not holds_samples(table) or self._choices.column is not None:
            yield from self._curves(CsvReader(table, self._choices, self._name).read(blocks))
            return
        scenarios = read_samples(table, blocks, self._name)
        if not scenarios:
            raise MemwatchError(f"{self._name} has no samples; write it again with --report")
        for scenario, samples in scenarios.items():
            if file := curve_of(samples):
                yield from self._curves(file, scenario)
            else:
                yield Reading(samples_journal(replace(self._started, name=scenario), samples))

    def _curves(self, file: CurveFile, name: str | None = None) -> Iterator[Reading]:
        """One at a time, so that a file of many series holds the journal of only one."""
        every, uses = series_of(file, self._choices, self._name), Counter[str]()
        for series in every:
            column = series.curve.column
            title = series.label if column in series.label else f"{series.label} {column}".strip()
            uses[title] += 1
            title += f" ({uses[title]})" if uses[title] > 1 else ""
            whole_name = name or (f"{self._name}:{title}" if len(every) > 1 else self._name)
            yield self._reading(file, series, replace(self._started, name=whole_name))

    def _reading(self, file: CurveFile, series: Series, started: Started) -> Reading:
        curve, at = series.curve, series.points.at
        read = CurveReading(
            time=file.time,
            column=curve.column,
            unit=series.unit,
            series=series.label,
            rows=series.points.count,
            seconds=None if file.counts or not len(at) else float(at[-1] - at[0]),
            on_gpu=curve.on_gpu,
            left_out=file.left_out,
            remarks=file.remarks,
        )
        lines = self._text.lines
        findings = LogFindings(format=file.format, lines=lines, oddities=file.oddities, curve=read)

        def journal(one: Series) -> Journal:
            return curve_journal(started, one, file.counts, self._choices.limit, findings)

        about, alternatives = f"{self._name}: column {curve.column!r}", []
        if series.may_be_kib:
            question = (
                f"{about} could be in bytes or in KiB, and the verdict depends on which; "
                "give --unit B or --unit KiB"
            )
            alternatives.append(Alternative([journal(series.scaled(1024))], question))
        may_be_merged = file.may_merge_series and not self._choices.by
        if turns := may_be_merged and interleaved(series, curve_resolution(series.points)):
            question = (
                f"{about} looks like {len(turns)} series that take turns, and the verdict depends "
                "on that; name the column that tells them apart with --by, or give --by none"
            )
            alternatives.append(Alternative(list(map(journal, turns)), question))
        doubt = f"{about} grows, but may not be memory; choose the memory with --column"
        return Reading(journal(series), alternatives, doubt if curve.may_be_other_bytes else None)
