"""Whether the judge and the holder search take linear time: each at two sizes, ten times apart."""

import random
import sys
import time

from harness import print_table

from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.holders import HolderSearch
from memwatch.explain.user_code import UserCode
from memwatch.frameworks.objects import FrameworkObjects
from memwatch.judge.verdict import judge
from memwatch.model import Instrument, Sample


def judging(count):
    """A leak under a sawtooth and noise."""
    noise = random.Random(0)
    sizes = (10**9 + 100 * at + 10**4 * (at % 500) + noise.randrange(10**5) for at in range(count))
    samples = [Sample(iteration=at, seconds=at, rss=n, heap=n) for at, n in enumerate(sizes)]
    started = time.process_time()
    assert judge("step", samples, Instrument("glibc", 4096)).verdict == "leak"
    return time.process_time() - started


def searching(count):
    """Frames with the same name, as the threads of a pool have."""
    roots = [("wait()", (lambda: sys._getframe())()) for _ in range(count)]
    code, objects, started = UserCode(searching), FrameworkObjects(), time.process_time()
    before = HeapTree(roots, code, objects, 60).census()
    HolderSearch(HeapTree(roots, code, objects, 60), before, 1, objects).find()
    return time.process_time() - started


def main():
    rows = []
    for work, unit, count in ((judging, "samples", 10_000), (searching, "frames", 2_000)):
        few, many = work(count), work(10 * count)
        rows.append(
            [f"{work.__name__} {10 * count:,} {unit}", f"{many:.2f} s", f"{many / few:.1f}"]
        )
    print_table(["", "processor time", "times that of a tenth"], rows)


if __name__ == "__main__":
    main()
