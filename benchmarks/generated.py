"""How often the verdict is wrong on generated curves. usage: generated.py [SEED [COUNT]]"""

import sys
from collections import Counter

import shapes
from harness import print_table

KINDS = [
    "slower later",
    "paused",
    "line + slow release",
    "line + sawtooth + load cycle",
    "line + trials",
    "level + trials",
    "cache + trials",
]


def row(source, extras, seed, count):
    counts, leaks, covered = Counter(), 0, []
    for made, result in shapes.judged(source, extras, seed, count):
        found = shapes.outcome(result, made.rate)
        counts[found] += 1
        leaks += made.rate != 0
        if made.rate and result.verdict == "leak":
            covered.append(result.interval[0] <= made.rate <= result.interval[1])
        if found in ("miss", "false alarm"):
            print(f"{source}: {found}: {made.name}", file=sys.stderr)
    return [
        f"`{source}`",
        extras,
        f"{counts['miss']} of {leaks}",
        f"{counts['false alarm']} of {count - leaks}",
        f"{counts['no answer'] / count:.1%}",
        f"{counts['wrong rate'] / leaks:.1%}",
        f"{sum(covered) / len(covered):.1%}",
    ]


def main(seed=0, count=500):
    rows = [row(source, extras, seed, count) for source in shapes.SOURCES for extras in range(3)]
    errors = ["leaks missed", "false alarms", "no answer", "rate off by over 25%"]
    print_table(["", "shapes on top", *errors, "interval holds the rate"], rows)
    for kind in KINDS:
        print(f"{kind}: {dict(Counter(shapes.outcomes_of(kind, seed, count // 5)))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
