"""Every sample of a run, one to a row."""

import csv
import io

from msgspec.structs import astuple

from memwatch.model import Run, Sample
from memwatch.reports.text import one_line


def render_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["scenario", *Sample.__struct_fields__])
    for result in run.results:
        name = one_line(result.name)
        if name.lstrip().startswith(("=", "+", "-", "@")):  # a spreadsheet would compute it
            name = f"'{name}"
        writer.writerows([name, *astuple(sample)] for sample in result.samples)
    return text.getvalue()
