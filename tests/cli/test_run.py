import os
import pty
import re
import subprocess

import pytest

SCENARIOS = '''
import memwatch

@memwatch.scenario("mine.Tidy", full_iterations=7)
def tidy():
    """Cleans up after itself."""
    yield lambda: print("chatter")
    open("torn_down", "w").close()

@memwatch.scenario(expected_leak=memwatch.ExpectedLeak("10KB", "on purpose"), full_iterations=20)
def marked():
    kept = []
    return lambda: kept.append(bytes(10_000))
'''


def test_a_files_scenarios_are_listed_and_run_at_their_full_counts(project):
    project.write("mine.py", SCENARIOS)
    assert "mine.Tidy    Cleans up after itself." in project.memwatch("list", "mine.py").stdout
    done = project.run("mine.py", "--preset", "full", "--no-explain")
    outcomes = [
        (r["name"], r["verdict"], r["accepted"], r["iterations"]) for r in done.saved["results"]
    ]
    assert outcomes == [("mine.Tidy", "clean", None, 70), ("mine.marked", "leak", "expected", 200)]
    assert done.returncode == 0
    assert "chatter" not in done.stdout + done.stderr
    assert "oneDNN" not in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert sorted(os.listdir(project.folder)) == ["mine.py", "saved.json", "torn_down"]


def test_strict_fails_an_expected_leak_and_verbose_shows_prints_and_epochs(project):
    project.write("mine.py", SCENARIOS)
    done = project.run("mine.py", "--preset", "full", "--no-explain", "--strict", "-v")
    assert done.returncode == 1
    assert "mine.Tidy| chatter" in done.stderr
    assert len(re.findall(r"^ +10 +(70|200) .*MiB", done.stdout, re.MULTILINE)) == 2


def test_a_snippet_is_measured_and_explained(project):
    done = project.run("--setup", "kept = []", "-c", "kept.append(bytes(500))")
    (result,) = done.saved["results"]
    assert done.returncode == 1
    assert done.saved["format"] == 1
    assert done.saved["environment"]["tensorflow"] is None
    assert result["interval"][0] <= result["bytes_per_iteration"] <= result["interval"][1]
    assert result["bytes_per_iteration"] == pytest.approx(552, rel=0.02)
    assert "<code>:1   kept.append(bytes(500))" in done.stdout
    assert "snippet.kept  (list, +1 item per iteration)" in done.stdout


@pytest.mark.slow
def test_rss_growth_fails_a_run_whose_verdict_is_clean(project):
    setup = "import numpy, itertools; rows = numpy.empty((50, 1 << 19)); n = itertools.count()"
    flags = ("--epochs", 10, "--iterations", 5, "--max-rss-growth", "50MB")
    done = project.run("--setup", setup, "-c", "rows[next(n)] = 1", *flags)
    assert (done.saved["results"][0]["verdict"], done.returncode) == ("clean", 1)
    assert "--max-rss-growth" in done.stdout


@pytest.mark.slow
def test_clear_session_hides_the_leak_of_new_layers(project):
    flags = ("keras.InputLayer", "--epochs", 10, "--iterations", 20, "--no-explain")
    plain, cleared = (
        project.run(*flags, *more).saved["results"][0] for more in ((), ["--clear-session"])
    )
    assert plain["bytes_per_iteration"] == pytest.approx(73_000, rel=0.1)
    assert cleared["bytes_per_iteration"] < 5000


@pytest.mark.slow
def test_a_users_keras_py_does_not_replace_keras(project):
    project.write("keras.py", "import keras\ndef step():\n    assert keras.__version__\n")
    done = project.run("keras.py:step", "--epochs", 4)
    assert done.results["keras.py:step"]["verdict"] == "clean"
    assert len(done.results["keras.py:step"]["samples"]) == 5


@pytest.mark.slow
def test_a_terminal_gets_live_progress(project):
    ours, theirs = pty.openpty()
    command = [
        *project.command,
        "run",
        "--setup",
        "import keras",
        "-c",
        "'[bold]x'",
        "--preset",
        "quick",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.returncode == 0
    assert b"importing TensorFlow" in screen
    assert b"\x1b[2K" in screen
    assert b"'[bold]x'" in screen
