"""A team's life with the gate, on real runs."""

import json

import pytest

SETTINGS = """
[tool.memwatch]
scenarios = ["checks/work.py:clean", "checks/work.py:leaky"]
baseline = "checks/baseline.json"
epochs = 12
iterations = 50

[tool.memwatch.overrides."*:clean"]
iterations = 200
"""
WORK = """
import os
old, new = [], []
PLANTED = os.environ.get("PLANTED", "")
if PLANTED == "once" and not os.path.exists("measured"):
    open("measured", "w").close()
    PLANTED = "clean"

def clean():
    if PLANTED == "clean":
        new.append(bytes(20))
    if PLANTED == "peak" and not new:
        new.append(len(b"x" * 300_000_000))
    if PLANTED == "error":
        raise RuntimeError

def leaky():
    old.append(bytes(50_000))
    if PLANTED == "inside":
        new.append(bytes(20))
"""


@pytest.fixture(scope="module")
def team(shared_project):
    shared_project.write("pyproject.toml", SETTINGS)
    shared_project.write("checks/work.py", WORK)
    done = shared_project.memwatch("run", "--save-baseline", "checks/baseline.json")
    assert done.returncode == 0, done.stdout + done.stderr
    return shared_project


def test_the_baseline_is_small_and_sorted(team):
    text = (team.folder / "checks/baseline.json").read_text()
    scenarios = json.loads(text)["scenarios"]
    assert list(scenarios) == ["checks/work.py:clean", "checks/work.py:leaky"]
    assert len(scenarios["checks/work.py:leaky"]["fingerprints"]) == 1
    assert len(text) < 1500


def test_unchanged_code_passes_in_shards_that_merge(team):
    for shard in (1, 2):
        assert (
            team.memwatch("run", "--shard", f"{shard}/2", "--json", f"{shard}.json").returncode == 0
        )
    assert "no file has `shard` 2/2" in team.refusal("merge", "1.json")
    done = team.memwatch("merge", "2.json", "1.json", "--json", "all.json")
    saved = json.loads((team.folder / "all.json").read_text())
    assert done.returncode == 0
    assert [(r["accepted"], r["iterations"]) for r in saved["results"]] == [
        (None, 2400),
        ("baselined", 600),
    ]
    assert saved["comparison"]["changes"] == []


def test_a_small_new_leak_fails_after_a_second_measurement(team):
    done = team.run("checks/work.py:clean", "--iterations", 100, PLANTED="clean")
    (result,) = done.saved["results"]
    assert (done.returncode, result["iterations"]) == (1, 1200)
    assert "a new leak; the baseline has clean" in done.stdout
    assert result["notes"][-1].startswith("measured twice")
    assert result["diagnosis"]["retained_by"] == ["work", "new"]


def test_a_leak_that_does_not_come_again_passes_with_a_note(team):
    done = team.run("checks/work.py:clean", PLANTED="once")
    assert done.returncode == 0
    assert "the first time gave: a new leak" in done.stdout


def test_a_small_leak_inside_a_large_baselined_one_fails_by_its_fingerprint(team):
    done = team.run("checks/work.py:leaky", "--no-explain", PLANTED="inside")
    line = team.line_of("checks/work.py", '"inside"') + 1
    assert done.returncode == 1
    assert f"at checks/work.py:{line}" in done.saved["results"][0]["regressions"][0]


def test_a_larger_temporary_fails_by_its_peak(team):
    done = team.run("checks/work.py:clean", PLANTED="peak")
    assert (done.saved["results"][0]["verdict"], done.returncode) == ("clean", 1)
    assert "its peak rose from" in done.stdout


def test_a_failed_run_leaves_the_baseline_as_it_was(team):
    baseline = team.folder / "checks/baseline.json"
    before = baseline.read_bytes()
    done = team.memwatch(
        "run", "checks/work.py:clean", "--save-baseline", baseline, PLANTED="error"
    )
    assert (done.returncode, baseline.read_bytes()) == (3, before)
    assert "was left as it was" in done.stdout
