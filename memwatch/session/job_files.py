"""Checking the files that a watched job will write, before the job starts."""

import os
import re
import socket
import time
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.files import check_writable
from memwatch.frameworks import registry
from memwatch.model.options import Options


def recording_in(folder: Path) -> Path:
    """A name of its own for each watcher. Containers can share both a host name and a pid."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return folder / f"{host}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.jsonl"


def check_job_files(options: Options) -> None:
    paths = [path for path in (options.record, options.trace, options.checkpoint) if path]
    if len(set(paths)) < len(paths):
        raise MemwatchError("two outputs have the same path; give each its own")
    savers = [framework for framework in registry.SUPPORTED if framework.checkpoint_suffixes]
    checkpoint = options.checkpoint
    if checkpoint and not any(checkpoint.endswith(saver.checkpoint_suffixes) for saver in savers):
        folder = Path(checkpoint)
        if not folder.is_dir() and (folder.suffix or folder.exists()):
            endings = (f"{' or '.join(s.checkpoint_suffixes)} for {s.title}" for s in savers)
            raise MemwatchError(
                f"cannot save a model to {checkpoint}; end it in {', '.join(endings)}, "
                "or give a folder for a trainer's checkpoint"
            )
        paths[-1] = str(folder / "checkpoint")
    for path in paths:
        check_writable(Path(path))
