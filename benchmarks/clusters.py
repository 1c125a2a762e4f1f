"""Merging many recordings, the throughput of Ray and Dask, and the start-up of Ray's daemons.

usage: clusters.py [merge] [ray] [dask] [daemons] [--python INTERPRETER] [--pairs N]
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import platformdirs
from harness import HERE, MEMWATCH, print_table

from memwatch.channel import encode_line
from memwatch.model import Environment, Instrument, Sample
from memwatch.model.events import Ended, Limit, LoopStarted, ProcessStarted, Sampled, Started
from memwatch.model.options import Options
from memwatch.model.processes import Identity
from memwatch.processes.interpreter import find_interpreter

OFFLINE = [sys.executable, HERE.parent / "tests" / "offline.py"]
PROGRAM = HERE / "programs" / "engine_tasks.py"
LEAKING_RANK, SAMPLES, STEPS_PER_SAMPLE = 77, 200, 50


def write_recording(folder, rank, ranks):
    noise, options = random.Random(rank), Options().updated(tolerance="1%")
    who = Identity(name=f"rank {rank}", host=f"gpu-{rank // 8:03}", rank=rank, ranks=ranks)
    events = [
        Started.of("job", "train", options, Environment(python="3.11"), Limit(64 << 30)),
        ProcessStarted(1000 + rank, "main", identity=who),
        LoopStarted(1, "step", "steps of an optimizer", Instrument("glibc", 4096)),
    ]
    for step in range(0, SAMPLES * STEPS_PER_SAMPLE, STEPS_PER_SAMPLE):
        gain = int(noise.gauss(0, 200_000)) + (20_000 * step if rank == LEAKING_RANK else 0)
        figures = {"rss": 2 * 10**9 + gain, "heap": 10**9 + gain, "python_heap": 10**8, "mapped": 0}
        counts = {"descriptors": 40, "threads": 12, "children": 0}
        events.append(Sampled(1, Sample(iteration=step, seconds=step / 10, **figures, **counts)))
    events.append(Ended(SAMPLES * STEPS_PER_SAMPLE / 10, 0))
    (folder / f"{rank}.jsonl").write_bytes(b"".join(map(encode_line, events)))


def merge_once(count):
    with tempfile.TemporaryDirectory() as scratch:
        folder, saved = Path(scratch), Path(scratch, "run.json")
        for rank in range(count):
            write_recording(folder, rank, count)
        began = time.monotonic()
        command = [*MEMWATCH, "merge", folder, "--json", saved]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as merging:
            lines = merging.stdout.read().splitlines()
            usage = os.wait4(merging.pid, 0)[2]
        wall = time.monotonic() - began
        processes = json.loads(saved.read_text())["results"][0]["processes"]
    leaking = [process["rank"] for process in processes if process["verdict"] == "leak"]
    rows = sum(-(-max(1, len(line)) // 120) for line in lines)
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10, leaking, rows


def merge(options):
    few, many = merge_once(102), merge_once(1024)
    headers = ["recordings", "wall", "processor", "peak", "leaking ranks", "lines of 120 columns"]
    rows = [
        [count, f"{wall:.1f} s", f"{processor:.1f} s", f"{peak} MiB", leaking, lines]
        for count, (wall, processor, peak, leaking, lines) in (("102", few), ("1,024", many))
    ]
    ratios = [f"{many[index] / few[index]:.1f}" for index in (0, 1)]
    print_table(headers, [*rows, ["ratio", *ratios, "", "", ""]])
    return many[0] <= 12 * few[0] and many[2] < 1024 and many[3] == [LEAKING_RANK] and many[4] <= 24


def throughput(engine, options):
    """Watched and unwatched runs take turns. The job times its own tasks, after a warm-up."""

    def run(*before):
        with tempfile.TemporaryDirectory() as scratch:
            command = [*OFFLINE, *before, PROGRAM, engine]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=True)
        verdict = re.findall(r"^memwatch: (\w+)", done.stderr, re.M)[-1:]
        return float(re.search(r"([\d.]+) tasks per second", done.stdout)[1]), verdict

    watch = [*MEMWATCH, "watch", "--python", options.python]
    # The agent's libraries cannot be fetched offline, where the home folder is another too.
    os.environ["XDG_CACHE_HOME"] = platformdirs.user_cache_dir()
    find_interpreter(str(options.python)).agent_path()
    pairs = [(run(options.python), run(*watch)) for _ in range(options.pairs)]
    kept = [watched[0] / plain[0] for plain, watched in pairs]
    row = [
        engine,
        f"{statistics.median(plain[0] for plain, _ in pairs):.0f}",
        f"{statistics.median(kept):.1%} ({min(kept):.1%} to {max(kept):.1%})",
        ", ".join(watched[1][0] for _, watched in pairs),
    ]
    print_table(["engine", "tasks per second, unwatched", "kept, watched", "verdicts"], [row])
    return statistics.median(kept) >= 0.97


def daemons(options):
    done = subprocess.run([*OFFLINE, options.python, PROGRAM, "daemons"], stdout=subprocess.PIPE)
    print(done.stdout.decode())
    return not done.returncode


PARTS = {
    "merge": merge,
    "ray": lambda options: throughput("ray", options),
    "dask": lambda options: throughput("dask", options),
    "daemons": daemons,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--python", default=HERE.parent / ".venv/environments/torch-jax/bin/python")
    parser.add_argument("--pairs", type=int, default=3)
    chosen = parser.parse_args()
    missed = [name for name in chosen.parts if not PARTS[name](chosen)]
    print(f"\nmissed its target: {', '.join(missed)}" if missed else "\nevery target was met")
