"""How often `watch` is right on generated training scripts.

usage: training.py [--seed N] [--count N] [--jobs N] [--keep DIR] [NUMBER...]
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import training_jobs
from harness import HERE, MEMWATCH, print_table

OTHER_PYTHON = HERE.parent / ".venv" / "environments" / "torch-jax" / "bin" / "python"
PASSING = ("clean", "bounded", "fragmentation")


def faults(job, folder):
    """Whether the verdict is wrong, a leak was announced in vain, and the cause is wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.py").write_text(job.source)
    flags = ["--json", "run.json", "--record", "run.jsonl"]
    flags += [] if job.skeleton == "keras" else ["--python", str(OTHER_PYTHON)]
    with (folder / "output.txt").open("w") as output:
        command = [*MEMWATCH, "watch", *flags, "job.py"]
        code = subprocess.call(command, cwd=folder, stdout=output, stderr=output)
    result = json.loads((folder / "run.json").read_text())["results"][0]
    diagnosis = result.get("diagnosis") or {}
    line = next((site["line"] for site in diagnosis.get("sites", [])), None)
    names = re.findall(r"\w+", " ".join(diagnosis.get("retained_by", [])))
    found = (
        bool(code) or result["verdict"] not in (("leak",) if job.holder else PASSING),
        not job.holder and "memwatch: leak" in (folder / "output.txt").read_text(),
        bool(job.holder) and not (line == job.line and job.holder in names),
    )
    outcome = f"WRONG {found}, line {line}, held by {names}" if any(found) else "right"
    print(f"{folder.name} {job.name}: {result['verdict']}, {outcome}", file=sys.stderr, flush=True)
    return found


def row(name, scored):
    leaks = sum(bool(job.holder) for job, _ in scored)
    verdicts, alarms, causes = (sum(found[part] for _, found in scored) for part in range(3))
    return [
        name,
        f"{len(scored) - verdicts} of {len(scored)}",
        f"{alarms} of {len(scored) - leaks}",
        f"{leaks - causes} of {leaks}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=6, help="how many run side by side")
    parser.add_argument("--keep", type=Path, help="keep each script and its results here")
    options = parser.parse_args()
    numbers = options.numbers or range(options.count)
    jobs = [training_jobs.job(options.seed, number) for number in numbers]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folders = [Path(options.keep or scratch, str(number)) for number in numbers]
        scored = list(zip(jobs, pool.map(faults, jobs, folders), strict=True))
    rows = [
        row(name, [pair for pair in scored if pair[0].skeleton == name])
        for name in training_jobs.SKELETONS
    ]
    headers = ["", "right verdicts", "false `memwatch: leak`", "right line and holder"]
    print_table(headers, [*rows, row("all", scored)])


if __name__ == "__main__":
    main()
