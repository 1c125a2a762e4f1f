"""The real command, on programs that import no framework."""

import json
import signal
import sys
import time

import psutil
import pytest

QUICK = ("--budget", "1")
SEEN = """
    import itertools

    turns, seen = itertools.count(), set()

    def step():
        key = f"{next(turns) % 50_000_000:0900d}"
        is_new = key not in seen
        seen.add(key)
        return is_new
"""
UNREAD = """
    log = []

    def step():
        log.append(bytearray(3000))
        return 1
"""


def replacing(project, old, *new):
    """A patch that puts new lines in the place of one line of job.py."""
    lines = (project.folder / "job.py").read_text().splitlines()
    at = project.line_of("job.py", old)
    hunk = [f" {lines[at - 2]}", f"-{lines[at - 1]}", *(f"+    {n}" for n in new), f" {lines[at]}"]
    head = ["--- a/job.py", "+++ b/job.py", f"@@ -{at - 1},3 +{at - 1},{2 + len(new)} @@"]
    (project.folder / "theirs.diff").write_text("\n".join([*head, *hunk, ""]))
    return "--patch", "theirs.diff"


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    assert list(scratch.iterdir()) == []
    running = (each.info["cwd"] or "" for each in psutil.process_iter(["cwd"]))
    assert not [folder for folder in running if folder.startswith(str(scratch))]


def test_two_causes_in_a_package_give_one_patch_that_is_checked_and_applied(project):
    project.call("git", "init")
    project.write("src/shop/__init__.py", "")
    store = project.write("src/shop/store.py", "audit = []\n\ndef note(x):\n    audit.append(x)\n")
    job = project.write(
        "job.py",
        """
        import random
        from shop import store

        recent = []

        def step():
            store.note(bytearray(3000))
            recent.append([random.random()] * 300)
            return recent[-1][0]
        """,
    )
    project.write("test.py", "import job\nopen('written', 'w')\njob.step()\nassert job.step() < 1")
    originals = {path: path.read_bytes() for path in (store, job)}
    flags = ("--apply", "--check", f"{sys.executable} test.py", "--output", "fix.diff", *QUICK)
    done = project.run("job.py:step", *flags, command="fix", PYTHONPATH=str(project.folder / "src"))

    assert done.returncode == 0, done.stdout
    fix = done.saved["fix"]
    assert fix["applied"] and fix["after"] < 0.05 * fix["before"]
    assert {check["name"] for check in fix["checks"]} == {
        "growth",
        "behaviour",
        "source",
        "command",
    }
    assert "the same return values" in done.stdout
    assert "del recent[:-1]" in job.read_text() and "append" not in store.read_text()
    assert not (project.folder / "written").exists()
    assert fix["patch"] == (project.folder / "fix.diff").read_text()
    assert fix["patch"] in project.memwatch("report", "saved.json").stdout
    project.write("printed.diff", done.stdout)
    assert project.call("git", "apply", "-R", "printed.diff").returncode == 0
    assert {path: path.read_bytes() for path in originals} == originals


@pytest.mark.slow
def test_a_script_gets_the_flags_that_follow_it(project):
    job = project.write(
        "job.py",
        """
        import sys, time
        assert sys.argv[1:] == ["--apply", "9"]
        history = []
        for number in range(500):
            history.append(b"x" * 200_000)
            time.sleep(0.02)
        print("last", len(history[-1]), "at", time.time())
        """,
    )
    before = job.read_text()
    done = project.memwatch("fix", "job.py", "--apply", "9")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "+    del history[:-1]" in done.stdout
    assert "the same output over the whole script" in done.stdout
    assert job.read_text() == before


def test_needed_data_gets_no_patch_and_no_file(project):
    project.write("job.py", SEEN)
    done = project.memwatch("fix", "job.py:step", "--output", "fix.diff", *QUICK)
    assert done.returncode == 1
    assert "the program needs this data: seen is read at job.py:7" in done.stdout
    assert not (project.folder / "fix.diff").exists()


def test_their_patch_that_agrees_in_a_short_run_is_refused_by_the_source(project):
    project.write("job.py", SEEN)
    patch = replacing(project, "seen.add", "seen.add(key)", "if len(seen) > 9: seen.clear()")
    done = project.run("job.py:step", *patch, *QUICK, command="fix")
    assert done.returncode == 1
    checks = [(c["name"], c["passed"]) for c in done.saved["fix"]["candidates"][0]["checks"]]
    assert checks == [("growth", True), ("behaviour", True), ("source", False)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "flags", "says"),
    [
        ("return 2", (), "result of call 1 was 1, and is 2 with the patch"),
        ("log.append(bytearray(1500))", (), "% is left"),
        ("import os; os.abort()", (), "the patched program failed"),
        ("pass", ("--check", "grep -q append job.py"), "fails with the patch"),
    ],
)
def test_a_bad_patch_is_refused_with_its_reason(project, line, flags, says):
    before = project.write("job.py", UNREAD).read_text()
    patch = replacing(project, "log.append", line)
    done = project.memwatch("fix", "job.py:step", *patch, *flags, "--apply", *QUICK)
    assert done.returncode == 1
    assert says in done.stdout
    assert (project.folder / "job.py").read_text() == before


HANGS = (
    "import signal, subprocess, time",
    "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
    "subprocess.Popen(['sleep', '999'], start_new_session=True)",
    "open({!r}, 'w').close()",
    "time.sleep(999)",
)


def test_ctrl_c_ends_a_candidate_that_hangs(project):
    project.write("job.py", UNREAD)
    started = project.folder / "started"
    patch = replacing(project, "log.append", *(line.format(str(started)) for line in HANGS))
    process = project.start("fix", "job.py:step", *patch, "--apply", *QUICK)
    while not started.exists():
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


@pytest.mark.parametrize(("body", "code"), [("pass", 0), ("raise ValueError('no')", 3)])
def test_without_a_leak_the_exit_code_is_that_of_run(project, body, code):
    project.write("job.py", f"def step():\n    {body}\n")
    done = project.memwatch("fix", "--json", "f.json", "job.py:step", *QUICK)
    assert done.returncode == code
    assert json.loads((project.folder / "f.json").read_text())["fix"]["patch"] is None


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["keras.Conv2DLayer"], "is not your code"),
        (["jobb.py:step"], "no such file"),
        (["job.py:step", "job.py:other"], "give one target"),
        (["job.py:step", "--output", "job.py"], "would overwrite"),
        (["job.py:step", "--patch", "none.diff"], "cannot read none.diff"),
    ],
)
def test_bad_usage_gets_one_line(project, arguments, says):
    project.write("job.py", UNREAD)
    assert says in project.refusal("fix", *arguments)
