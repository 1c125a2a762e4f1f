"""Checking the files that a watched job will write, before the job starts."""

from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.files import check_writable
from memwatch.frameworks.keras_support.checkpoint import check_checkpoint
from memwatch.model.options import Options


def check_job_files(options: Options) -> None:
    paths = [path for path in (options.record, options.trace, options.checkpoint) if path]
    if len(set(paths)) < len(paths):
        raise MemwatchError("two outputs have the same path; give each its own")
    for path in paths:
        (check_checkpoint if path == options.checkpoint else check_writable)(Path(path))
