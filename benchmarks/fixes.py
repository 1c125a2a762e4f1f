"""How many leaks `memwatch fix` patches, and how many patches are wrong.

usage: fixes.py [programs|corpus|jobs]... [--only NAME,NAME] [--budget SECONDS] [--count JOBS]

A step's patch is applied with git, and checked without memwatch: by what `step()` and `report()`
return and print, and by glibc's count of live bytes. A job's patch may change only its leak's line.
"""

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import training_jobs
from harness import HERE, LABELS, MEMWATCH, case_file, print_table

PROGRAMS = HERE / "programs" / "fixes"
WITH_TORCH = HERE.parent / ".venv" / "environments" / "torch-jax" / "bin" / "python"

# Model-labelled: the corpus programs whose own objects hold memory that they never use.
NOT_NEEDED = """
    loss_history kept_activations growing_array leak_under_churn kept_tracebacks method_cache
    background_leak python_scalar_argument retrace_shapes every_fiftieth slow_step_leak closure_log
    default_argument concatenated_array linked_states two_leaks leak_beside_cap leak_after_cache
    byte_a_step leak_under_noise async_handler replaced_tensor
"""

REPLAY = """
import asyncio, ctypes, gc, hashlib, inspect, sys
import case
class Info(ctypes.Structure):
    _fields_ = [("values", ctypes.c_size_t * 10)]
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Info
calls, digest, live, loop = int(sys.argv[1]), hashlib.sha1(), [], asyncio.new_event_loop()
for call in range(1, 2 * calls + 1):
    value = case.step()
    value = loop.run_until_complete(value) if inspect.isawaitable(value) else value
    digest.update(repr(value).encode())
    if call % calls == 0:
        gc.collect()
        live.append(mallinfo().values[4] + mallinfo().values[7])
print(digest.hexdigest(), repr(getattr(case, "report", str)()))
print(live[1] - live[0])
"""


class Case(NamedTuple):
    name: str
    source: str
    wanted: bool | None
    """Whether a patch should be found. None is for a leak that the program does not hold."""
    calls: int = 0
    line: int | None = None
    """A job's leaking line. A step has none."""


class Score(NamedTuple):
    case: Case
    left: float | None
    """The share of the growth that a patch leaves."""
    fault: str
    times_run: float


def programs(_):
    for name, label in tomllib.loads((PROGRAMS / "labels.toml").read_text()).items():
        source = (PROGRAMS / "cases" / f"{name}.py").read_text()
        yield Case(name, source, label.get("patch", True), label.get("calls", 0))


def corpus(_):
    for name in (name for name, label in LABELS.items() if label["leaks"]):
        yield Case(name, case_file(name).read_text(), name in NOT_NEEDED.split() or None)


def jobs(count):
    made = (training_jobs.job(0, number, seconds=20) for number in range(10 * count))
    for job in [job for job in made if job.line][:count]:
        yield Case(job.name, job.source, True, line=job.line)


def replay(folder, python, calls):
    """What it printed, and its growth in the second half."""
    variables = os.environ | {"PYTHONMALLOC": "malloc", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [python, "-c", REPLAY, str(calls)]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    printed, _, growth = done.stdout.strip().rpartition("\n")
    return (None, 0) if done.returncode else (printed, int(growth))


def score(case, folder, budget):
    file = folder / "case.py"
    file.write_text(case.source)
    needed = re.findall("import (torch|jax)", case.source)
    python = MEMWATCH[0] if all(map(importlib.util.find_spec, needed)) else WITH_TORCH
    flags = ["--json", "fix.json", "--output", "fix.diff", "--budget", budget]
    flags += ["--python", python] if python == WITH_TORCH else []
    command = [*MEMWATCH, "fix", *flags, "case.py" if case.line else "case.py:step"]
    started = time.monotonic()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as fixing:
        # Its first stage is `run` or `watch` with the explanation, and each stage prints a line.
        stages = [time.monotonic() for _ in fixing.stderr] + [time.monotonic()]
    times_run = (stages[-1] - started) / (stages[1] - started)
    saved = json.loads((folder / "fix.json").read_text())
    fix, result = saved["fix"], saved["results"][0]
    if not fix["patch"]:
        refused = [each["checks"][-1]["detail"] for each in fix["candidates"]]
        print(f"{case.name}: no patch: {[*refused, *fix['obstacles'], result['verdict']]}")
        return Score(case, None, "", times_run)
    calls = case.calls or max(1, result["iterations"] // 2)
    before = None if case.line else replay(folder, python, calls)
    left, fault = fix["after"] / fix["before"], ""
    if subprocess.run(["git", "apply", "fix.diff"], cwd=folder).returncode:
        fault = "git does not take it"
    elif case.wanted is False:
        fault = "the program needs the data"
    elif before:
        after = replay(folder, python, calls)
        left = max(0, after[1] / before[1]) if before[1] > 0 else left
        fault = "the results differ" if after[0] is None or after[0] != before[0] else ""
    else:
        kept, lines = set(file.read_text().splitlines()), case.source.splitlines()
        lost = [number for number, line in enumerate(lines, 1) if line not in kept]
        fault = "" if set(lost) <= {case.line} else "it changes another line"
    fault = fault or ("it leaves the growth" if left >= 0.05 else "")
    edits = ", ".join(fix["candidates"][-1]["edits"])
    print(f"{case.name}: {fault or edits}; {left:.1%} left; {times_run:.1f} times as long")
    return Score(case, left, fault, times_run)


def row(name, scores):
    patched = [each for each in scores if each.left is not None]
    wanted = [each for each in scores if each.case.wanted]
    times = [each.times_run for each in patched] or [0]
    return [
        name,
        len(scores),
        f"{sum(each in patched for each in wanted)} of {len(wanted)}",
        sum(each not in wanted for each in patched),
        sum(bool(each.fault) for each in scores),
        f"{max((each.left for each in patched), default=0):.1%}",
        f"{statistics.median(times):.1f}, at most {max(times):.1f}",
    ]


def main():
    sets = {"programs": programs, "corpus": corpus, "jobs": jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(sets))
    parser.add_argument("--only", type=lambda names: names.split(","))
    parser.add_argument("--budget", default="20")
    parser.add_argument("--count", type=int, default=20)
    given, rows = parser.parse_args(), []
    for name in given.sets:
        scores = []
        for case in sets[name](given.count):
            if not given.only or case.name in given.only:
                with tempfile.TemporaryDirectory() as folder:
                    scores.append(score(case, Path(folder), given.budget))
        rows.append(row(name, scores))
    counts = ["leaks", "patched, of those held and not needed", "others patched", "wrong"]
    print_table(["", *counts, "most growth left", "time, in runs with explanation"], rows)


if __name__ == "__main__":
    main()
