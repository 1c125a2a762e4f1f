"""What the benchmarks share: the corpus, running memwatch, and printing tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from scipy.stats import binomtest

HERE = Path(__file__).resolve().parent
CORPUS = HERE / "corpus"
LABELS = tomllib.loads((CORPUS / "labels.toml").read_text())
MEMWATCH = [sys.executable, "-P", "-m", "memwatch"]


def case_file(name):
    return CORPUS / "cases" / f"{name}.py"


def run_memwatch(*arguments, command="run"):
    """The saved run, with the command's exit code and wall time added."""
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "run.json")
        started = time.monotonic()
        words = [*MEMWATCH, command, "--json", str(saved), *map(str, arguments)]
        done = subprocess.run(words, cwd=scratch, capture_output=True, text=True)
        if not saved.exists():
            sys.exit(f"memwatch wrote no result:\n{done.stderr[-2000:]}")
        wall = time.monotonic() - started
        return json.loads(saved.read_text()) | {"exit": done.returncode, "wall": wall}


def run_cases(names, *flags):
    """memwatch's result for each corpus program, by name."""
    run = run_memwatch(*(f"{case_file(name)}:step" for name in names), *flags)
    return dict(zip(names, run["results"], strict=True))


def run_rival(tool, names, seconds):
    """A rival's answer for each corpus program, by name."""
    settings = {"PYTHONMALLOC": "malloc", "PYTHONUNBUFFERED": "1"} if tool == "psleak" else {}
    with tempfile.TemporaryDirectory() as scratch:
        files = [str(case_file(name)) for name in names]
        command = [sys.executable, str(HERE / "rivals.py"), tool, str(seconds), *files]
        subprocess.run(command, cwd=scratch, env=os.environ | settings, capture_output=True)
        answers = {name: Path(scratch, f"{name}.json") for name in names}
        return {
            name: json.loads(file.read_text()) if file.exists() else {"seconds": seconds}
            for name, file in answers.items()
        }


def share(count, total):
    """With its exact 95% interval."""
    low, high = binomtest(count, total).proportion_ci()
    return f"{count} of {total} ({low:.1%} to {high:.1%})"


def print_table(headers, rows):
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
