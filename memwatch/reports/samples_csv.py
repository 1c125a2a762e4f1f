"""Every sample of a run, one to a row."""

import csv
import io

from memwatch.model import Run
from memwatch.model.processes import Point
from memwatch.model.series import NUMBERS
from memwatch.reports.text import spreadsheet_cell


def render_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["scenario", *NUMBERS])
    for result in run.results:
        name = spreadsheet_cell(result.name)
        writer.writerows(
            [name, *(getattr(sample, field) for field in NUMBERS)] for sample in result.samples
        )
    return text.getvalue()


def render_processes_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["job", "name", "host", "rank", "pid", "role", "signal", *Point._fields])
    for result in run.results:
        for process in result.processes:
            names = map(spreadsheet_cell, (result.name, process.name or "", process.host or ""))
            who = [*names, process.rank, process.pid, spreadsheet_cell(process.role)]
            writer.writerows([*who, process.signal, *point] for point in process.curve)
    return text.getvalue()
