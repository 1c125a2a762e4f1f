"""The project's own gate: green on unchanged code, and red on a planted 64 B an iteration.

Also the time to build a report, at two sizes.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import HERE, print_table, run_memwatch
from msgspec.structs import replace

from memwatch import load_run
from memwatch.reports.html_page import render_html

BASELINE = HERE.parent / "reports" / "baseline.json"
SAMPLE = HERE.parent / "reports" / "sample" / "run.json"
# Each is the built-in scenario under its own name, and 64 bytes more.
PLANTED = """
import memwatch
from memwatch.agent.builtin import builtin_scenarios

def plant(original):
    @memwatch.scenario(original.listing.name, expected_leak=original.listing.expected_leak)
    def planted():
        step, kept = original.set_up(), []
        def leaking():
            step()
            kept.append(bytes(15))  # 48 bytes, and 8 for each of two places in the list
            kept.append(None)
        return leaking

for name in ("basic.MathAdd", "basic.Conv2DWithTensor", "keras.Conv2DLayer"):
    plant(builtin_scenarios()[name])
"""


def report_seconds(scenarios):
    run = load_run(SAMPLE)
    results = [replace(run.results[0], name=f"scenario{index}") for index in range(scenarios)]
    started = time.monotonic()
    render_html(replace(run, results=results))
    return time.monotonic() - started


def main(count):
    gated = list(json.loads(BASELINE.read_text())["scenarios"])
    runs = []
    for _ in range(count):
        runs.append(run_memwatch(*gated, "--baseline", BASELINE))
        notes = [(r["name"], note) for r in runs[-1]["results"] for note in r["notes"]]
        changes = runs[-1]["comparison"]["changes"]
        print(f"exit {runs[-1]['exit']} in {runs[-1]['wall']:.0f} s", changes, notes, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "planted.py").write_text(PLANTED)
        planted = run_memwatch(Path(folder, "planted.py"), "--baseline", BASELINE)
    again = sum("measured twice" in "".join(r["notes"]) for run in runs for r in run["results"])
    rows = [
        ["green on unchanged code", f"{sum(run['exit'] == 0 for run in runs)} of {count}"],
        ["scenarios that had to be measured again", again],
        ["median time", f"{statistics.median(run['wall'] for run in runs):.0f} s"],
        *(
            [f"64 B planted in {r['name']}", "; ".join(r["regressions"]) or "missed"]
            for r in planted["results"]
        ),
        [
            "HTML report, 500 scenarios over 50",
            f"{report_seconds(500) / report_seconds(50):.1f} times",
        ],
    ]
    print_table(["", ""], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
