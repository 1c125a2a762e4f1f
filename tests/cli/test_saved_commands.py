import json
import sys

import made
import pytest

from memwatch import save_run
from memwatch.gate.baselines import save_baseline


@pytest.fixture
def saved(project):
    run = made.run(made.result("a", 1000), made.result("b"))
    save_baseline(run, project.folder / "base.json")
    save_run(run, project.folder / "same.json")
    save_run(made.run(made.result("a", 2000)), project.folder / "worse.json")
    return project


def test_compare_takes_baselines_and_runs_and_needs_no_tensorflow(saved):
    saved.write("hidden/tensorflow.py", "raise ImportError")
    hidden = {"PYTHONPATH": str(saved.folder / "hidden")}
    for old, new in (("base", "same"), ("same", "same"), ("base", "base"), ("worse", "base")):
        assert saved.memwatch("compare", f"{old}.json", f"{new}.json", **hidden).returncode == 0
    done = saved.memwatch("compare", "base.json", "worse.json", "--report", "out", **hidden)
    assert done.returncode == 1
    assert "rose from 1,000 B per iteration to 1.95 KiB" in done.stdout
    assert "in the baseline, but not run: b" in done.stdout
    assert sorted(path.name for path in (saved.folder / "out").iterdir()) == [
        *("a.png", "a.svg", "annotations.txt", "index.html", "junit.xml", "run.json"),
        *("samples.csv", "summary.md"),
    ]


def test_report_prints_a_format_and_imports_no_tensorflow(saved):
    arguments = ("report", "worse.json", "--format", "markdown")
    done = saved.call(sys.executable, "-X", "importtime", "-m", "memwatch", *arguments)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "## memwatch: failed")
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_survives_windows_and_reordering(saved, encoding):
    path = saved.folder / "base.json"
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=4)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert saved.memwatch("compare", "base.json", "worse.json").returncode == 1


@pytest.mark.parametrize(
    ("file", "edit", "words"),
    [
        ("base", lambda text: "", "base.json is empty"),
        ("base", lambda text: text[:200], "base.json is cut short or not JSON"),
        ("base", lambda text: "[]", "no `format`"),
        ("base", lambda text: text.replace('"format": 2', '"format": 9'), "`format` 9"),
        (
            "base",
            lambda text: text.replace('"rates"', '"rate"'),
            "scenario a: Object contains unknown field `rate`",
        ),
        ("base", lambda text: text.replace('"leak"', '"leek"'), "$.verdict"),
        (
            "base",
            lambda text: text.replace('"clean"', '"leak"'),
            "scenario b: a leak has no `rates`",
        ),
        ("base", lambda text: text.replace("1000", "NaN"), "NaN is not a finite number"),
        ("base", lambda text: text.replace('"b"', '"a"'), "'a' is given twice"),
        (
            "worse",
            lambda text: text.replace('"bytes_per_iteration"', '"x"'),
            "without `bytes_per_iteration`",
        ),
        (
            "worse",
            lambda text: text.replace('iteration": 2000.0', 'iteration": 9'),
            "outside its `interval`",
        ),
        (
            "worse",
            lambda text: json.dumps(json.loads(text) | {"results": []}),
            "nothing in `results`",
        ),
    ],
)
def test_a_damaged_file_gets_one_line_and_never_passes(saved, file, edit, words):
    path = saved.folder / f"{file}.json"
    path.write_text(edit(path.read_text()))
    line = saved.refusal("compare", "base.json", "worse.json")
    assert words in line
    assert path.name in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --all --baseline none.json", "cannot read none.json"),
        ("run --all --baseline base.json --json base.json", "would overwrite base.json"),
        ("run --all --shard 3/2", "is not a shard"),
        ("run --all --shard 1/2 --save-baseline b.json", "not a whole baseline"),
        ("compare base.json same.json --margin 25", "add a % sign"),
        ("merge same.json worse.json", "a is in both"),
        ("report base.json", "is a baseline"),
    ],
)
def test_bad_usage_gets_one_line(saved, arguments, words):
    assert words in saved.refusal(*arguments.split())
