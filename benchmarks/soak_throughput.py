"""A soak's steps in a minute, sampling included, against a bare loop's beside it."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import MEMWATCH, print_table
from pairs import side_by_side

ROUNDS, SECONDS, BATCH = 3, 60, 32
BARE = f"""
import time
import numpy as np
from memwatch.agent.builtin import builtin_scenarios

model = builtin_scenarios()["models.MnistConvnet.train"].set_up()
x = np.random.default_rng(0).random(({BATCH}, 28, 28, 1), "float32")
y = np.random.default_rng(0).integers(0, 2, {BATCH}).astype("int32")
model.train_on_batch(x, y)
steps, end = 0, time.monotonic() + {SECONDS}
while time.monotonic() < end:
    model.train_on_batch(x, y)
    steps += 1
print(steps)
"""


def one_pair(swap):
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "soak.json")
        flags = ("--duration", SECONDS, "--batch-size", BATCH, "--json", saved)
        soak = [*MEMWATCH, "soak", "models.MnistConvnet.train", *flags]
        bare, _ = side_by_side([sys.executable, "-c", BARE], soak, swap=swap)
        (result,) = json.loads(saved.read_text())["results"]
    bare_steps = int(bare.output.split()[0])
    reported = result["performance"]["steps_per_second"] * SECONDS
    return (result["iterations"] - 1) / bare_steps, reported / bare_steps


def main():
    taken, reported = zip(*(one_pair(bool(turn % 2)) for turn in range(ROUNDS)), strict=True)
    rows = [
        [label, f"{statistics.median(ratios):.3f}", f"{min(ratios):.3f} to {max(ratios):.3f}"]
        for label, ratios in (("steps taken", taken), ("throughput as reported", reported))
    ]
    print_table(["", "of the bare loop's, median", "range"], rows)


if __name__ == "__main__":
    main()
