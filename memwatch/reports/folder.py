"""The files that `--report DIR` writes."""

from pathlib import Path

from memwatch.files import file_stems, write_atomically
from memwatch.model import Run
from memwatch.model.storage import save_run
from memwatch.reports.chart import render_chart
from memwatch.reports.formats import FORMATS, RUN_FILE


def write_report(run: Run, folder: Path) -> None:
    save_run(run, folder / RUN_FILE)
    for name, text_format in FORMATS.items():
        if name != "processes" or any(result.processes for result in run.results):
            write_atomically(folder / text_format.file_name, text_format.render(run))
    stems = file_stems(result.name for result in run.results)
    for stem, result in zip(stems, run.results, strict=True):
        for image_format in ("png", "svg") if len(result.samples) > 1 else ():
            write_atomically(folder / f"{stem}.{image_format}", render_chart(result, image_format))
