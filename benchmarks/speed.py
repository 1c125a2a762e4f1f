"""memwatch's commands against a bare import of TensorFlow, and its cost at ten times the size.

With `--tests`, it also times `make test`.
"""

import statistics
import subprocess
import sys
import time

from harness import HERE, MEMWATCH, print_table, run_memwatch

BARE = [sys.executable, "-c", "import tensorflow, keras"]
COMMANDS = {
    "--version": None,
    "list": None,
    "run basic.MathAdd": 1.5,
    "run keras.Conv2DLayer --no-explain": 3,
    "run -c sum(range(100))": 0.4,
    "run --all": 3.5,
}
SIZES = [(100, 1000), (1000, 1000), (100, 10_000)]
SCALING = """
import resource, sys, time, memwatch
monitor = memwatch.MemoryMonitor()
monitor.execute(3, 1, int)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
started = time.monotonic()
result = monitor.execute(int(sys.argv[1]), int(sys.argv[2]), lambda: sum(range(500)))
print(
    f"{time.monotonic() - started:.1f} s",
    f"{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.1f} MiB",
    f"{result.samples[-1].heap - result.samples[len(result.samples) // 2].heap} B",
    result.verdict,
    sep=",",
)
"""


def seconds(command):
    started = time.monotonic()
    subprocess.run(command, capture_output=True, check=True)
    return time.monotonic() - started


def main():
    seconds(BARE)  # so that bytecode and the page cache are warm for all
    bare = statistics.median(seconds(BARE) for _ in range(3))
    rows = [["`import tensorflow, keras`", f"{bare:.1f} s", "1", ""]]
    for command, most in COMMANDS.items():
        taken = seconds([*MEMWATCH, *command.split()])
        rows.append([f"`memwatch {command}`", f"{taken:.2f} s", f"{taken / bare:.2f}", most or ""])
    if "--tests" in sys.argv:
        taken = seconds(["make", "-C", HERE.parent, "test"])
        rows.append(["`make test`", f"{taken:.0f} s", f"{taken / bare:.0f}", 35])
    print_table(["", "time", "times the import", "target"], rows)
    (empty,) = run_memwatch("-c", "pass")["results"]
    share = empty["samples"][-1]["seconds"] / empty["seconds"]
    print(f"\nAn empty step gets {share:.0%} of the time to its verdict; the target is 60%.")

    rows = []
    for size in SIZES:
        command = [sys.executable, "-P", "-c", SCALING, *map(str, size)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        rows.append([*(f"{count:,}" for count in size), *output.strip().split(",")])
    headers = ["epochs", "iterations", "time", "peak RSS added", "heap gained in the second half"]
    print_table([*headers, "verdict"], rows)


if __name__ == "__main__":
    main()
