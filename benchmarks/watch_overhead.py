"""What `memwatch watch` costs a job: its start, its wall and processor time, and its longest pause.

usage: watch_overhead.py [--pairs N] [start] [clean] [leak] [pauses]. The default is every part.

The two jobs of a pair share one core, with memwatch's own process. Each then lasts twice as long,
so the work that memwatch does by the clock counts twice.
"""

import argparse
import math
import os
import re
import statistics
import sys
import tempfile

from harness import HERE, MEMWATCH, print_table
from pairs import alone, on_one_core
from scipy.stats import binom

CONVNET, CALLS = HERE / "programs" / "train_convnet.py", HERE / "programs" / "steady_calls.py"
PLAIN, WATCHED = [sys.executable], [*MEMWATCH, "watch"]


def convnet_for(seconds):
    """The job that takes so long when it has the machine to itself."""
    few, many = (alone([*PLAIN, CONVNET, "--keep-last", "--epochs", n]).seconds for n in (2, 62))
    return [CONVNET, "--epochs", 2 + math.ceil(60 * (seconds - few) / (many - few))]


def median_and_interval(values):
    """The interval is that of the sign test, at 95%. With under six values it is their range."""
    values = sorted(values)
    outer = max(0, int(binom.ppf(0.025, len(values), 0.5)) - 1)
    return (
        f"{statistics.median(values):.3f} times ({values[outer]:.3f} to {values[-1 - outer]:.3f})"
    )


def ratio_rows(label, job, seconds, count, expected, target):
    pairs = on_one_core([*PLAIN, *job], [*WATCHED, *job], count)
    label += f" ({sum(expected in watched.output for _, watched in pairs)} of {count} runs said so)"
    # The job that ends later has the core to itself for the difference.
    later = [1 + (watched.seconds - plain.seconds) / seconds for plain, watched in pairs]
    yield [f"{label}, wall time", f"{seconds} s", median_and_interval(later), target]
    used = [watched.processor_seconds / plain.processor_seconds for plain, watched in pairs]
    usual = statistics.median(plain.processor_seconds for plain, _ in pairs)
    yield [f"{label}, processor time", f"{usual:.0f} s", median_and_interval(used), target]


def start(pairs):
    """The machine's speed drifts, so each import is timed between its own runs of the script."""
    with tempfile.NamedTemporaryFile(suffix=".py") as empty:

        def mean_seconds(way):
            return statistics.mean(alone([*way, empty.name]).seconds for _ in range(4))

        turns = []
        for _ in range(pairs or 9):
            plain, before = mean_seconds(PLAIN), mean_seconds(WATCHED)
            unit = alone([*PLAIN, "-c", "import tensorflow, keras"]).seconds
            more = (before + mean_seconds(WATCHED)) / 2 - plain
            turns.append((plain, more, more / unit, unit))
    plain, more, share, unit = map(statistics.median, zip(*turns, strict=True))
    cost = f"{more:.2f} s more, {share:.3f} of TensorFlow's import ({unit:.1f} s)"
    yield ["an empty script", f"{plain:.2f} s", cost, "0.06"]


def clean(pairs):
    job = [*convnet_for(30), "--keep-last"]
    return ratio_rows("no leak", job, 30, pairs or 20, "memwatch: clean", "1.03")


def leak(pairs):
    job = convnet_for(120)
    return ratio_rows("a leak that is explained", job, 120, pairs or 6, "held by", "1.10")


def pauses(_):
    for objects, target in ((0, "0.25 s"), (5_000_000, "1 s")):
        outputs = [alone([*command, CALLS, objects]).output for command in (PLAIN, WATCHED)]
        assert "held by" in outputs[1], outputs[1][-2000:]
        longest = [float(re.search(r"longest pause: (.*)", output)[1]) for output in outputs]
        label = f"the longest pause, with {objects:,} more objects"
        yield [label, *(f"{seconds:.2f} s" for seconds in longest), target]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--pairs", type=int)
    options, rows = parser.parse_args(), []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed memwatch has its bytecode
    for part in (start, clean, leak, pauses):
        if part.__name__ in options.parts or not options.parts:
            for row in part(options.pairs):
                print(row, file=sys.stderr)
                rows.append(row)
    print_table(["", "plain", "watched (95% interval)", "target"], rows)


if __name__ == "__main__":
    main()
