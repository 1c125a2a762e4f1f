"""The files that `--report DIR` writes."""

import re
from collections.abc import Iterable
from pathlib import Path

from memwatch.files import write_atomically
from memwatch.reports.chart import render_chart
from memwatch.reports.formats import FORMATS, RUN_FILE
from memwatch.result import Run
from memwatch.result.storage import save_run


def write_report(run: Run, folder: Path) -> None:
    save_run(run, folder / RUN_FILE)
    for text_format in FORMATS.values():
        write_atomically(folder / text_format.file_name, text_format.render(run))
    stems = _file_stems(result.name for result in run.results)
    for stem, result in zip(stems, run.results, strict=True):
        for image_format in ("png", "svg") if len(result.samples) > 1 else ():
            write_atomically(folder / f"{stem}.{image_format}", render_chart(result, image_format))


def _file_stems(names: Iterable[str]) -> list[str]:
    """A safe file name for each, distinct even where case is ignored."""
    stems = []
    uses: dict[str, int] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9._-]+", "_", name)[-80:].strip("._-") or "scenario"
        count = uses[stem.lower()] = uses.get(stem.lower(), 0) + 1
        stems.append(stem if count == 1 else f"{stem}+{count}")
    return stems
