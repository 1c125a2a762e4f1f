"""The right line first, and the time to get it, beside memray and a tracemalloc diff."""

import statistics
import sys
from pathlib import Path

from harness import LABELS, print_table, run_cases, run_rival

ANSWER_SECONDS = 60
RIVALS = {
    "memray_flamegraph": "`memray flamegraph --leaks`",
    "tracemalloc_diff": "tracemalloc diff",
}


def row(title, answers, holders=""):
    wrong = [
        name
        for name, top in answers.items()
        if Path(top.get("file", "")).stem != name or top["line"] not in LABELS[name]["lines"]
    ]
    print(f"{title}: wrong on {wrong}", file=sys.stderr)
    times = [
        f"{statistics.median(seconds):.1f} s" if seconds else ""
        for held in (True, False)
        for seconds in [
            [a["seconds"] for n, a in answers.items() if ("holder" in LABELS[n]) == held]
        ]
    ]
    return [title, f"{len(answers) - len(wrong)} of {len(answers)}", holders, *times]


def our_row(results):
    diagnoses = {name: result["diagnosis"] or {} for name, result in results.items()}
    ours = {
        name: (diagnosis.get("sites") or [{}])[0] | {"seconds": diagnosis.get("seconds", 0)}
        for name, diagnosis in diagnoses.items()
    }
    held = [name for name in results if "holder" in LABELS[name]]
    named = sum(LABELS[name]["holder"] in diagnoses[name].get("retained_by", []) for name in held)
    return row("memwatch", ours, f"{named} of {len(held)}")


def main(names):
    rows = [our_row(run_cases(names))]
    rows += [row(title, run_rival(tool, names, ANSWER_SECONDS)) for tool, title in RIVALS.items()]
    headers = ["", "right line first", "holder named"]
    print_table([*headers, "median time, held in Python", "median time, not held"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name, label in LABELS.items() if "lines" in label])
