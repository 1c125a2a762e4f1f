"""The gate on whole jobs."""

import json
import os
import re
import sys
from pathlib import Path

import made
import pytest
from msgspec.structs import replace

from memwatch.gate.baselines import baseline_of, load_baseline, save_baseline
from memwatch.gate.comparison import Gate
from memwatch.model import Diagnosis, Holder, Job, Leak, Peak

MIB = 1 << 20


def job(rate=0, unit="step", peak=400, causes=(), **changes):
    holder = Holder(path=["kept"], expression="kept", kind="list")
    leaks = [
        Leak(fingerprint=f, bytes_per_iteration=rate * s, share=s, holder=holder) for f, s in causes
    ]
    facts = {
        "job": Job(loop="loop"),
        "peak": Peak(bytes=peak * MIB),
        "diagnosis": Diagnosis(leaks=leaks),
    }
    return made.result(rate=rate, unit=unit, **facts | changes)


def compared(old, new):
    run = Gate(baseline_of(made.run(old))).compare_job(made.run(new))
    return run.exit_code, [change.kind for change in run.comparison.changes]


KEPT = [("kept", 0.8)]


def test_rates_in_different_units_are_not_compared():
    old = job(1000, causes=KEPT)
    assert compared(old, job(50_000, causes=KEPT)) == (1, ["regression"])
    assert compared(old, job(50_000, "second", causes=KEPT)) == (0, ["unchecked"])
    assert compared(job(), job(50_000, "second")) == (1, ["regression"])


def test_fixed_is_said_only_if_this_run_could_have_seen_the_leak():
    old, level = job(1000, judged_from=5000), job()
    outside = [replace(sample, heap=0) for sample in level.samples]
    assert compared(old, level) == (0, ["fixed"])
    for blind in (
        job(unit="second"),
        job(iterations=4000),
        job(tolerance=2000),
        job(detection_limit=2000),
        job(samples=outside),
    ):
        assert compared(old, blind) == (0, ["unchecked"])


def test_the_holders_of_a_search_that_was_cut_short_are_compared():
    old = job(1000, causes=KEPT)
    assert compared(old, old) == (0, [])
    assert compared(old, job(1000, causes=[*KEPT, ("the rest", 0.2)])) == (0, [])
    assert compared(old, job(1000, causes=[("another", 0.9)])) == (1, ["regression"])
    assert compared(old, job(1000)) == (0, ["unchecked"])


def test_the_peak_is_gated_beside_a_leak_but_not_the_length_of_the_job():
    old = job(50_000, causes=KEPT)
    assert compared(job(), job(peak=600)) == (1, ["regression"])
    assert compared(old, job(50_000, causes=KEPT, peak=800)) == (1, ["regression"])
    assert compared(old, job(50_000, causes=KEPT, peak=800, iterations=18_000)) == (0, [])


def test_jobs_share_a_file(tmp_path):
    path = tmp_path / "jobs.json"
    for name, rate in (("train", 1000), ("serve", 0), ("train", 0)):
        save_baseline(made.run(job(rate, name=name)), path, keeps_others=True)
    baseline = load_baseline(path)
    assert {n: e.verdict for n, e in baseline.scenarios.items()} == dict.fromkeys(
        ("serve", "train"), "clean"
    )
    assert Gate(baseline).compare_job(made.run(job(name="serve"))).comparison.changes == []


def test_a_bad_baseline_is_refused_before_the_job_starts(project):
    project.write("job.py", "open('ran', 'w')")
    project.write("notes.json", "my notes")
    for flag in ("--baseline", "--save-baseline"):
        assert "notes.json is cut short or not JSON" in project.refusal(
            "watch", flag, "notes.json", "job.py"
        )
    assert not (project.folder / "ran").exists()


TRAIN = """
    import os, time
    from concurrent.futures import ProcessPoolExecutor

    kept = []

    def work(number):
        kept.append(b"x" * int(os.environ["SIZE"]) + bytes(number % 3))
        time.sleep(0.01)

    print("ran")
    with ProcessPoolExecutor(1) as pool:
        list(pool.map(work, range(500)))
"""


@pytest.mark.slow
def test_the_recipe_accepts_todays_leak_and_fails_on_a_faster_one(project, repository):
    section = (repository / "docs" / "ci.md").read_text().partition("## A whole job")[2]
    save, check = re.findall(r"```sh\n(.*?)```", section, re.S)[:2]
    project.write("train.py", TRAIN)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    quick = check.replace("--report memwatch-report", "")
    for command, size, code, words in (
        (save, 100_000, 0, "baseline checks/jobs.json saved"),
        (quick, 100_000, 0, "no regression"),
        (check, 200_000, 1, "regression  train: its leak of live heap rose from"),
    ):
        done = project.call("bash", "-c", command, PATH=path, SIZE=str(size))
        assert (done.returncode, done.stdout) == (code, "ran\n"), done.stderr
        assert words in done.stderr
    saved = json.loads((project.folder / "checks/jobs.json").read_text())
    assert (saved["format"], saved["scenarios"]["train"]["unit"]) == (2, "task")
