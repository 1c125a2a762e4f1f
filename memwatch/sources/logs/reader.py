"""Telling a file's format, and reading it into journals."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import BinaryIO

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import LogFindings
from memwatch.model.events import Started
from memwatch.model.journal import Journal
from memwatch.sources.logs import mprof, tensorflow_log, tensorflow_net_log
from memwatch.sources.logs.curve_csv import read_curves
from memwatch.sources.logs.journals import curve_journal, ledger_journal, samples_journal
from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.samples_csv import holds_samples, read_samples
from memwatch.sources.logs.table import Table, find_table
from memwatch.sources.logs.text_blocks import Block, TextBlocks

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


class LogReader:
    """`column` and `unit` (in bytes) are for a CSV file that does not state them."""

    def __init__(
        self,
        stream: BinaryIO,
        started: Started,
        *,
        column: str | None = None,
        unit: float | None = None,
        on_read: Callable[[int], object] = bool,
    ) -> None:
        self._started, self._name, self._column, self._unit = started, started.name, column, unit
        self._text = TextBlocks(stream, started.name, on_read)

    def journals(self) -> list[Journal]:
        """One journal, or one for each series of a CSV file."""
        remaining = iter(self._text)
        for block in remaining:
            blocks = itertools.chain([block], remaining)
            for log in _ALLOCATION_LOGS:
                if log.record.search(block.text):
                    return [self._allocations(log, blocks)]
            if mprof.RECORD.search(block.text):
                curve = mprof.read_mprof(blocks)
                return [curve_journal(self._started, curve, self._findings("mprof"))]
            table = find_table(block) if block.first_line == 1 else None
            if table and (journals := self._table(table, blocks)):
                return journals
        cause = "has no line that memwatch knows" if self._text.lines else "is empty"
        raise MemwatchError(
            f"{self._name} {cause}; "
            "give a TensorFlow or TensorFlow.NET memory log, an mprof file, or CSV with a "
            "header that names the time and the memory"
        )

    def _allocations(self, log: _AllocationLog, blocks: Iterable[Block]) -> Journal:
        ledger = log.read(blocks)
        findings = replace(
            self._findings(log.title),
            allocations=ledger.allocations,
            groups=ledger.groups(log.name_group)[:_MOST_GROUPS],
            oddities=ledger.oddities.summary(),
        )
        return ledger_journal(self._started, ledger, findings)

    def _table(self, table: Table, blocks: Iterable[Block]) -> list[Journal]:
        if holds_samples(table) and self._column is None:
            return [
                samples_journal(replace(self._started, name=scenario), samples)
                for scenario, samples in read_samples(table, blocks, self._name).items()
            ]
        curves, oddities = read_curves(table, blocks, self._name, self._column, self._unit)
        findings = replace(self._findings("CSV"), oddities=oddities.summary())
        names = {
            title: f"{self._name}:{title}" if len(curves) > 1 else self._name for title in curves
        }
        return [
            curve_journal(replace(self._started, name=names[title]), curve, findings)
            for title, curve in curves.items()
        ]

    def _findings(self, title: str) -> LogFindings:
        return LogFindings(format=title, lines=self._text.lines)
