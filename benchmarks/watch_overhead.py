"""What `memwatch watch` costs a job: its start, its wall time and its longest pause.

usage: watch_overhead.py [PART]..., from start, clean, leak and pauses. The default is all.
"""

import math
import re
import statistics
import sys
import tempfile

from harness import HERE, MEMWATCH, print_table
from pairs import alone, side_by_side

ROUNDS = 3
CONVNET, CALLS = HERE / "programs" / "train_convnet.py", HERE / "programs" / "steady_calls.py"
PLAIN, WATCHED = [sys.executable], [*MEMWATCH, "watch"]


def convnet_for(seconds):
    few, many = side_by_side(
        *([*PLAIN, CONVNET, "--keep-last", "--epochs", n] for n in (2, 22)), swap=False
    )
    epochs = 2 + math.ceil(20 * (seconds - few.seconds) / (many.seconds - few.seconds))
    return [CONVNET, "--epochs", epochs]


def ratio_row(label, pairs, expected, target):
    assert all(expected in watched.output for _, watched in pairs), pairs[0][1].output[-2000:]
    ratios = sorted(watched.seconds / plain.seconds for plain, watched in pairs)
    plain = statistics.median(plain.seconds for plain, _ in pairs)
    ratio = f"{statistics.median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    return [label, f"{plain:.0f} s", ratio, target]


def on_busy_cores(job):
    return [
        side_by_side([*PLAIN, *job], [*WATCHED, *job], swap=bool(turn % 2))
        for turn in range(ROUNDS)
    ]


def start():
    with tempfile.NamedTemporaryFile(suffix=".py") as empty:
        plain, watched = (
            statistics.median(alone([*command, empty.name]).seconds for _ in range(9))
            for command in (PLAIN, WATCHED)
        )
    yield ["an empty script", f"{plain:.2f} s", f"{watched - plain:.2f} s more", "0.4 s more"]


def clean():
    job = [*convnet_for(20), "--keep-last"]
    pairs = [(alone([*PLAIN, *job]), alone([*WATCHED, *job])) for _ in range(ROUNDS)]
    yield ratio_row("no leak, alone on the machine", pairs, "memwatch: clean", "1.03")
    yield ratio_row("no leak, every core busy", on_busy_cores(job), "memwatch: clean", "1.03")


def leak():
    pairs = on_busy_cores(convnet_for(150))
    yield ratio_row("a leak that is explained, every core busy", pairs, "held by", "1.10")


def pauses():
    for objects, target in ((0, "0.25 s"), (5_000_000, "1 s")):
        outputs = [alone([*command, CALLS, objects]).output for command in (PLAIN, WATCHED)]
        assert "held by" in outputs[1], outputs[1][-2000:]
        longest = [float(re.search(r"longest pause: (.*)", output)[1]) for output in outputs]
        label = f"the longest pause, with {objects:,} more objects"
        yield [label, *(f"{seconds:.2f} s" for seconds in longest), target]


def main(*names):
    rows = []
    for part in (start, clean, leak, pauses):
        if part.__name__ in names or not names:
            for row in part():
                print(row, file=sys.stderr)
                rows.append(row)
    print_table(["", "plain", "watched (range)", "target"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
