"""Every sample of a run, one to a row."""

import csv
import io

from memwatch.model import Run
from memwatch.model.series import NUMBERS
from memwatch.reports.text import one_line


def render_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["scenario", *NUMBERS])
    for result in run.results:
        name = one_line(result.name)
        if name.lstrip().startswith(("=", "+", "-", "@")):  # a spreadsheet would compute it
            name = f"'{name}"
        writer.writerows(
            [name, *(getattr(sample, field) for field in NUMBERS)] for sample in result.samples
        )
    return text.getvalue()
