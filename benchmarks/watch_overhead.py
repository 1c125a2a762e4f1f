"""Wall time under `memwatch watch` and `memray run`, against the plain run beside each.

The job is the convnet in programs/, with enough epochs to take over two minutes.
"""

import math
import statistics
import sys

from harness import HERE, MEMWATCH, print_table
from pairs import side_by_side

ROUNDS, SECONDS = 3, 135
JOB = HERE / "programs" / "train_convnet.py"


def epochs_for(seconds):
    few, many = side_by_side(
        *([sys.executable, JOB, "--keep-last", "--epochs", n] for n in (2, 42)), swap=False
    )
    return math.ceil(40 * (seconds - few.seconds) / (many.seconds - few.seconds))


def main():
    leaking = [JOB, "--epochs", epochs_for(SECONDS)]
    level = [*leaking, "--keep-last"]
    memray = [sys.executable, "-m", "memray", "run", "--aggregate", "-o", "capture"]
    rows = []
    for label, tool, job, expected in (
        ("`memwatch watch`, nothing grows", [*MEMWATCH, "watch"], level, "memwatch: clean"),
        ("`memwatch watch`, a leak is explained", [*MEMWATCH, "watch"], leaking, "held by"),
        ("`memray run --aggregate`", memray, level, "misclassified"),
    ):
        pairs = [
            side_by_side([sys.executable, *job], [*tool, *job], swap=bool(turn % 2))
            for turn in range(ROUNDS)
        ]
        assert all(expected in watched.output for _, watched in pairs), pairs[0][1].output[-2000:]
        ratios = sorted(watched.seconds / plain.seconds for plain, watched in pairs)
        plain = statistics.median(plain.seconds for plain, _ in pairs)
        spread = f"{ratios[0]:.3f} to {ratios[-1]:.3f}"
        rows.append([label, f"{plain:.0f} s", f"{statistics.median(ratios):.3f}", spread])
        print(rows[-1], file=sys.stderr)
    print_table(["", "plain run", "times plain, median", "range"], rows)


if __name__ == "__main__":
    main()
