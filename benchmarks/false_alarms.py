"""How often a program that does not leak fails the run, in at least 200 runs."""

import math
import statistics

from harness import LABELS, print_table, run_cases, share

RUNS = 200


def main():
    names = [name for name, label in LABELS.items() if not label["leaks"]]
    results = [
        result
        for _ in range(math.ceil(RUNS / len(names)))
        for result in run_cases(names, "--no-explain").values()
    ]
    rows = []
    for verdict in ("leak", "inconclusive", "error"):
        called = [result["name"] for result in results if result["verdict"] == verdict]
        rows.append([verdict, share(len(called), len(results)), " ".join(called)])
    print_table(["called", "runs (95% interval)", "programs"], rows)
    print(f"\nmedian time {statistics.median(result['seconds'] for result in results):.1f} s")


if __name__ == "__main__":
    main()
