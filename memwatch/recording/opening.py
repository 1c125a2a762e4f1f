"""A saved run, or a recording judged into one."""

from pathlib import Path

from memwatch.recording.file import is_recording, read_recording
from memwatch.result import Run
from memwatch.result.storage import load_run


def open_run(path: Path) -> Run:
    if not is_recording(path):
        return load_run(path)
    from memwatch.recording.conclusion import conclude  # SciPy takes a second to import

    journals = read_recording(path)
    return Run(environment=journals[0].environment, results=list(map(conclude, journals)))
