#!/usr/bin/env python3
"""Score memwatch's verdicts against a folder of labelled programs.

usage: score.py [--corpus DIR] [--results FILE] [--diagnosis] [NAME...]

Runs `memwatch run DIR/cases/NAME.py:step ... --json FILE` with default settings (set MEMWATCH
for another command), or scores a saved FILE. Exits 0 when every case is right.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

RATE_TOLERANCE = 0.25


def run_memwatch(cases: list[Path]) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "run.json")
        command = [*shlex.split(os.environ.get("MEMWATCH", "memwatch")), "run"]
        command += [f"{case}:step" for case in cases] + ["--json", str(saved)]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if not saved.exists():
            sys.exit(f"{done.stderr[-2000:]}\nmemwatch wrote no result (exit {done.returncode})")
        return json.loads(saved.read_text())


def verdict_fault(label: dict, result: dict) -> str | None:
    verdict = result["verdict"]
    if not label["leaks"]:
        return None if verdict in label["verdicts"] else f"no leak, but called {verdict}"
    if verdict != "leak":
        return f"leaks, but called {verdict}"
    expected, measured = label.get("bytes_per_iteration"), result["bytes_per_iteration"]
    if expected and abs(measured - expected) > RATE_TOLERANCE * expected:
        return f"rate {measured:.0f} B, expected about {expected}"
    return None


def diagnosis_fault(case: Path, label: dict, result: dict) -> str | None:
    diagnosis = result.get("diagnosis") or {}
    if "lines" in label:
        top = (diagnosis.get("sites") or [{}])[0]
        if Path(top.get("file") or "").name != case.name or top.get("line") not in label["lines"]:
            return (
                f"top site {top.get('file')}:{top.get('line')}, expected a line in {label['lines']}"
            )
    names = re.findall(r"\w+", " ".join(diagnosis.get("retained_by") or []))
    if "holder" in label and label["holder"] not in names:
        return f"retained_by does not name {label['holder']}"
    return cause_fault(label, diagnosis.get("leaks") or []) or wording_fault(label, result)


def cause_fault(label: dict, causes: list[dict]) -> str | None:
    if len(causes) > label.get("most_causes", len(causes)):
        return f"split into {len(causes)} causes"
    if label.get("catalogued") and not (causes and causes[0].get("known")):
        return "its main cause is not in the catalogue"
    matched = {cause["known"]["name"] for cause in causes if cause.get("known")}
    if wrong := matched & set(label.get("never_known", [])):
        return f"matched to {', '.join(sorted(wrong))}"
    return None


def wording_fault(label: dict, result: dict) -> str | None:
    """`says` and `never_says` are patterns over memwatch's own words, without failed remedies."""
    diagnosis = result.get("diagnosis") or {}
    causes = [cause | {"sites": []} for cause in diagnosis.get("leaks") or []]
    helped = [r for r in diagnosis.get("remedies") or [] if r["outcome"] in ("stopped", "reduced")]
    text = json.dumps([causes, helped, result.get("summary"), result.get("notes")])
    if "says" in label and not re.search(label["says"], text):
        return f"does not say {label['says']!r}"
    if "never_says" in label and (found := re.search(label["never_says"], text)):
        return f"says {found[0]!r}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--corpus", type=Path, default=Path(__file__).parent)
    parser.add_argument("--results", type=Path)
    parser.add_argument(
        "--diagnosis",
        action="store_true",
        help="also check the top site, the holder and the advice",
    )
    options = parser.parse_args()

    labels = tomllib.loads((options.corpus / "labels.toml").read_text())
    cases = [
        (options.corpus / "cases" / f"{name}.py").resolve() for name in options.names or labels
    ]
    started = time.monotonic()
    run = json.loads(options.results.read_text()) if options.results else run_memwatch(cases)

    right = 0
    for case in cases:
        label = labels[case.stem]
        result = next(
            (r for r in run["results"] if Path(r["name"]).name == f"{case.name}:step"), None
        )
        fault = verdict_fault(label, result) if result else "no result"
        if not fault and options.diagnosis and label["leaks"]:
            fault = diagnosis_fault(case, label, result)
        right += fault is None
        print(f"{case.stem:32} {fault or 'ok'}")
    print(f"{right} of {len(cases)} right in {time.monotonic() - started:.0f} s")
    return 0 if right == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
