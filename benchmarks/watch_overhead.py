"""What `memwatch watch` costs a job: its start, its wall and processor time, and its longest pause.

usage: watch_overhead.py [--pairs N] [start] [clean] [leak] [pauses]. The default is every part.

The two jobs of a pair run at once on a core each, and swap cores from pair to pair. So both
meet the same machine, and memwatch's own process takes its time from the job's core.
"""

import argparse
import math
import os
import re
import statistics
import sys
import tempfile

from harness import HERE, MEMWATCH, print_table
from pairs import alone, side_by_side

CONVNET, CALLS = HERE / "programs" / "train_convnet.py", HERE / "programs" / "steady_calls.py"
PLAIN, WATCHED = [sys.executable], [*MEMWATCH, "watch"]


def convnet_for(seconds):
    few, many = side_by_side(
        *([*PLAIN, CONVNET, "--keep-last", "--epochs", n] for n in (2, 22)), swap=False
    )
    epochs = 2 + math.ceil(20 * (seconds - few.seconds) / (many.seconds - few.seconds))
    return [CONVNET, "--epochs", epochs]


def ratio_rows(label, job, count, expected, target):
    pairs = [
        side_by_side([*PLAIN, *job], [*WATCHED, *job], swap=bool(turn % 2)) for turn in range(count)
    ]
    right = sum(expected in watched.output for _, watched in pairs)
    for kind, field in (("wall", "seconds"), ("processor", "processor_seconds")):
        times = [[getattr(done, field) for done in pair] for pair in pairs]
        ratios = sorted(watched / plain for plain, watched in times)
        plain = statistics.median(plain for plain, _ in times)
        ratio = f"{statistics.median(ratios):.3f} times ({ratios[0]:.3f} to {ratios[-1]:.3f})"
        yield [
            f"{label} ({right} of {count} runs said so), {kind} time",
            f"{plain:.0f} s",
            ratio,
            target,
        ]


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
    return ratio_rows("no leak", job, pairs or 6, "memwatch: clean", "1.03")


def leak(pairs):
    return ratio_rows("a leak that is explained", convnet_for(120), pairs or 2, "held by", "1.10")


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
    print_table(["", "plain", "watched (range)", "target"], rows)


if __name__ == "__main__":
    main()
