"""A cache folder with what the agent needs in another interpreter.

It holds a copy of memwatch, because the folder where memwatch is installed also holds libraries
that were built for another Python. Beside that are the libraries that the other environment lacks.
"""

import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from platformdirs import user_cache_path
from uv import find_uv_bin

from memwatch.agent.builtin import BUILTIN_PACKAGE
from memwatch.errors import MemwatchError
from memwatch.module_command import CODE_FOLDER, LIBRARY_FOLDER
from memwatch.processes.index_settings import settings_from_pip

LIBRARIES = {"msgspec": "msgspec>=0.19", "psutil": "psutil>=5.9"} | (
    {"memray": "memray>=1.15"} if sys.platform in ("linux", "darwin") else {}
)


def agent_code(python: str, abi: str, present: Collection[str]) -> Path:
    """The folder with the copy of memwatch. `present` has the modules that `python` can import."""
    missing = [requirement for name, requirement in LIBRARIES.items() if name not in present]
    files = dict(_own_files())
    digest = hashlib.sha256(repr((abi, missing, sorted(files.items()))).encode()).hexdigest()
    folder = user_cache_path("memwatch") / "agents" / digest[:16]
    if not folder.is_dir():
        try:
            _fill(folder, files, python, missing)
        except OSError as error:
            raise MemwatchError(
                f"cannot write to {folder.parent}: {error.strerror}; "
                "set XDG_CACHE_HOME to a folder that you can write to"
            ) from None
    return folder / CODE_FOLDER


def _own_files() -> Iterator[tuple[Path, bytes]]:
    # In an editable install, the scenarios are not below the package's folder.
    for package in ("memwatch", BUILTIN_PACKAGE):
        home = Path(importlib.import_module(package).__path__[0])
        for file in (*home.rglob("*.py"), *home.rglob("*.toml")):
            yield Path(*package.split("."), file.relative_to(home)), file.read_bytes()


def _fill(folder: Path, files: dict[Path, bytes], python: str, missing: list[str]) -> None:
    """The folder appears only once it is complete, so that several runs can share the cache."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        for name, content in files.items():
            (draft / CODE_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / CODE_FOLDER / name).write_bytes(content)
        if missing:
            _install(missing, python, draft / LIBRARY_FOLDER)
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # or another run was quicker
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _install(requirements: list[str], python: str, target: Path) -> None:
    try:
        uv = [find_uv_bin(), "--color", "never", "--no-progress"]
    except FileNotFoundError:
        raise MemwatchError("the uv program is missing; reinstall the uv package") from None
    flags, variables = settings_from_pip()
    done = subprocess.run(
        [*uv, "pip", "install", "--python", python, "--target", target, *flags, *requirements],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise MemwatchError(
            f"--python: uv could not fetch {', '.join(requirements)} "
            f"({' '.join(done.stderr.split())[-300:]}); "
            f"check the package index, or install them for {python}"
        )
