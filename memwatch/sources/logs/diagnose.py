"""Telling a file's format, and diagnosing it."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import BinaryIO

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.judge.verdict import judge
from memwatch.model import Instrument, LogFindings, Result
from memwatch.sources.logs import mprof, tensorflow_log, tensorflow_net_log
from memwatch.sources.logs.curve_csv import read_curves
from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.samples_csv import holds_samples, read_samples
from memwatch.sources.logs.table import Table, find_table
from memwatch.sources.logs.text_blocks import Block, TextBlocks
from memwatch.sources.logs.verdicts import judge_curve, judge_ledger

_MOST_GROUPS = 1_000
_SAVED_SAMPLES = Instrument("unknown", 4 << 10, resolution_per_thread=8 << 10)  # as for glibc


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


class LogReader:
    """`column` and `unit` (in bytes) are for a CSV file that leaves them open."""

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        *,
        tolerance: float = 0.0,
        column: str | None = None,
        unit: float | None = None,
        on_read: Callable[[int], object] = bool,
    ) -> None:
        self._name, self._tolerance, self._column, self._unit = name, tolerance, column, unit
        self._text = TextBlocks(stream, name, on_read)

    def diagnose(self) -> list[Result]:
        """One result, or one for each series of a CSV file."""
        remaining = iter(self._text)
        for block in remaining:
            blocks = itertools.chain([block], remaining)
            for log in _ALLOCATION_LOGS:
                if log.record.search(block.text):
                    return [self._allocations(log, blocks)]
            if mprof.RECORD.search(block.text):
                curve = mprof.read_mprof(blocks)
                return [judge_curve(self._name, curve, self._findings("mprof"), self._tolerance)]
            table = find_table(block) if block.first_line == 1 else None
            if table and (results := self._table(table, blocks)):
                return results
        cause = "has no line that memwatch knows" if self._text.lines else "is empty"
        raise MemwatchError(
            f"{self._name} {cause}; "
            "give a TensorFlow or TensorFlow.NET memory log, an mprof file, or CSV with a "
            "header that names the time and the memory"
        )

    def _allocations(self, log: _AllocationLog, blocks: Iterable[Block]) -> Result:
        ledger = log.read(blocks)
        findings = replace(
            self._findings(log.title),
            allocations=ledger.allocations,
            groups=ledger.groups(log.name_group)[:_MOST_GROUPS],
            oddities=ledger.oddities.summary(),
        )
        return judge_ledger(self._name, ledger, findings, self._tolerance)

    def _table(self, table: Table, blocks: Iterable[Block]) -> list[Result]:
        if holds_samples(table) and self._column is None:
            return [
                judge(scenario, samples, _SAVED_SAMPLES, tolerance=self._tolerance)
                for scenario, samples in read_samples(table, blocks, self._name).items()
            ]
        curves, oddities = read_curves(table, blocks, self._name, self._column, self._unit)
        findings = replace(self._findings("CSV"), oddities=oddities.summary())
        names = {
            title: f"{self._name}:{title}" if len(curves) > 1 else self._name for title in curves
        }
        return [
            judge_curve(names[t], curve, findings, self._tolerance) for t, curve in curves.items()
        ]

    def _findings(self, title: str) -> LogFindings:
        return LogFindings(format=title, lines=self._text.lines)
