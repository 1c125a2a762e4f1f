"""`--peak`, on real processes."""

import pytest

MB = 1_000_000
PROGRAM = """
import os, sys, time

def make(size):
    return b"x" * size

kept = b"k" * 40_000_000

def step():
    earlier = b"e" * 90_000_000
    del earlier
    temporary = make(200_000_000)
    time.sleep(0.4)

def too_much():
    blocks = []
    while True:
        blocks.append(b"b" * 20_000_000)
        time.sleep(0.01)

if __name__ == "__main__":
    __import__("tf_keras")
    step()
    if sys.argv[1:]:
        fatal = b"f" * 300_000_000
        time.sleep(0.1)
        os.kill(os.getpid(), 9)
"""


@pytest.fixture
def program(project):
    project.write("p.py", PROGRAM)
    project.write("tf_keras.py", "")  # a job's stream pauses for the import of a framework
    return project


def largest(project, result):
    lines = (project.folder / "p.py").read_text().splitlines()
    sites = [site for site in result["peak"]["sites"] if site["bytes"] > 20 * MB]
    return [(lines[site["line"] - 1].split('"')[1], round(site["bytes"] / MB)) for site in sites]


def test_watch_names_what_was_live_at_the_peak_and_not_what_was_freed_before(program):
    done, result = program.watch("--peak", "p.py")
    assert largest(program, result) == [("x", 200), ("k", 40)]
    assert result["peak"]["bytes"] > 240 * MB
    assert 'p.py:4   return b"x" * size' in done.stderr


def test_the_answer_survives_a_kill_and_is_suggested_without_the_flag(program):
    done, result = program.watch("--peak", "p.py", "kill")
    assert (done.returncode, largest(program, result)) == (137, [("f", 300), ("k", 40)])
    assert "--peak" not in done.stderr
    done, result = program.watch("p.py", "kill")
    assert "run it again with --peak" in done.stderr
    assert result["peak"]["sites"] == []


def test_run_names_them_too_even_if_the_step_passes_its_memory_cap(program):
    counts = ("--epochs", 3, "--iterations", 1, "--max-memory", "400MB")
    done = program.run("p.py:step", "p.py:too_much", "--peak", *counts)
    assert largest(program, done.results["p.py:step"]) == [("x", 200), ("k", 40)]
    assert largest(program, done.results["p.py:too_much"])[0][0] == "b"


@pytest.mark.slow
def test_a_native_leak_in_a_job_is_still_explained(project):
    project.write(
        "job.py",
        """
        import ctypes, time
        take = ctypes.CDLL(None).strdup
        text = b"x" * 100_000
        for _ in range(2500):
            take(text)
            time.sleep(0.01)
        """,
    )
    _, result = project.watch("--peak", "job.py")
    assert result["verdict"] == "leak"
    assert result["diagnosis"]["sites"][0]["line"] == 5
    assert result["peak"]["sites"][0]["line"] == 5
