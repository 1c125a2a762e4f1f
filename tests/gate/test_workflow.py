"""A team's life with the gate, on real runs."""

import json

import pytest

SETTINGS = """
[tool.memwatch]
scenarios = [
    "checks/work.py:clean", "checks/work.py:leaky", "checks/work.py:once", "checks/work.py:peak",
]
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

def clean():
    if PLANTED == "leaks":
        new.append(bytes(20))
    if PLANTED == "error":
        raise RuntimeError

def leaky():
    old.append(bytes(50_000))
    if PLANTED == "inside":
        new.append(bytes(20))

def once():
    if PLANTED and (new or not os.path.exists("measured")):
        open("measured", "w").close()
        new.append(bytes(200))

def peak():
    if PLANTED and not new:
        new.append(len(b"x" * 300_000_000))
"""
NAMES = [f"checks/work.py:{name}" for name in ("clean", "leaky", "once", "peak")]


@pytest.fixture(scope="module")
def team(shared_project):
    shared_project.write("pyproject.toml", SETTINGS)
    shared_project.write("checks/work.py", WORK)
    done = shared_project.memwatch("run", "--save-baseline", "checks/baseline.json")
    assert done.returncode == 0, done.stdout + done.stderr
    return shared_project


@pytest.fixture(scope="module")
def planted(team):
    done = team.run("--iterations", 100, PLANTED="leaks")
    assert done.returncode == 1
    return done


def test_the_baseline_is_small_and_sorted(team):
    text = (team.folder / "checks/baseline.json").read_text()
    scenarios = json.loads(text)["scenarios"]
    assert list(scenarios) == NAMES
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
        (None, 600),
        (None, 600),
    ]
    assert saved["comparison"]["changes"] == []


def test_a_small_new_leak_fails_after_a_second_measurement(team, planted):
    result = planted.results["checks/work.py:clean"]
    assert (team.exit_code_alone(planted, result["name"]), result["iterations"]) == (1, 1200)
    assert "a new leak; the baseline has clean" in planted.stdout
    assert result["regressions"] == ["a new leak; the baseline has clean"]
    assert result["notes"][-1].startswith("measured twice")
    assert result["diagnosis"]["retained_by"] == ["work", "new"]


def test_a_leak_that_does_not_come_again_passes_with_a_note(team, planted):
    result = planted.results["checks/work.py:once"]
    assert (result["verdict"], result["regressions"]) == ("clean", [])
    assert "the first time gave: a new leak" in result["notes"][-1]
    assert team.exit_code_alone(planted, result["name"]) == 0
    assert "the first time gave: a new leak" in planted.stdout


def test_a_small_leak_inside_a_large_baselined_one_fails_by_its_fingerprint(team):
    done = team.run("checks/work.py:leaky", "--no-explain", PLANTED="inside")
    line = team.line_of("checks/work.py", '"inside"') + 1
    assert done.returncode == 1
    assert f"at checks/work.py:{line}" in done.saved["results"][0]["regressions"][0]


def test_a_larger_temporary_fails_by_its_peak(team, planted):
    result = planted.results["checks/work.py:peak"]
    assert (result["verdict"], team.exit_code_alone(planted, result["name"])) == ("clean", 1)
    assert result["regressions"][0].startswith("its peak rose from")
    assert "its peak rose from" in planted.stdout


def test_a_failed_run_leaves_the_baseline_as_it_was(team):
    baseline = team.folder / "checks/baseline.json"
    before = baseline.read_bytes()
    done = team.memwatch(
        "run", "checks/work.py:clean", "--save-baseline", baseline, PLANTED="error"
    )
    assert (done.returncode, baseline.read_bytes()) == (3, before)
    assert "was left as it was" in done.stdout
