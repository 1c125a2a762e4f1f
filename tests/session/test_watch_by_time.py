"""Jobs with no loop that memwatch knows. They mostly sleep, so they run side by side."""

import json
import subprocess
import sys

import pytest

JOB = """
    import atexit, os, signal, sys, time

    atexit.register(print, "cleaned up", file=sys.stderr)

    def serve(requests, size):
        kept = []
        for _ in range(requests):
            kept.append(b"x" * size)
            time.sleep(0.02)
            if "kill" in sys.argv and os.path.exists("warned"):
                os.kill(os.getpid(), signal.SIGKILL)

    if "child" in sys.argv and os.fork():
        os.wait()
    else:
        serve(int(sys.argv[1]), int(sys.argv[2]))
"""
NATIVE_JOB = """
    import ctypes, sys, time

    malloc = ctypes.CDLL(None).malloc

    def lose():
        malloc(200000)
        time.sleep(0.02)

    import cProfile  # PyTorch imports it too

    if "profiled" in sys.argv:
        cProfile.Profile().enable()
    for _ in range(900):
        lose()
    print("has its hook:", sys.getprofile() is not None, file=sys.stderr)
"""
LEAKS, LEVEL = ("job.py", "700", "200000"), ("job.py", "700", "0")
ENDLESS = ("job.py", "5000", "200000")


@pytest.fixture(scope="module")
def jobs(shared_project):
    project = shared_project
    project.write("job.py", JOB)
    project.write("native.py", NATIVE_JOB)
    other = subprocess.Popen([sys.executable, *ENDLESS], cwd=project.folder)
    commands = {
        "killed": ("--limit", "16GiB", *ENDLESS, "kill"),
        "level": ("--fail-on-leak", *LEVEL),
        "child": ("--fail-on-leak", "--no-explain", *LEAKS, "child"),
        "command": ("--fail-on-leak", "--", sys.executable, *LEAKS),
        "pid": ("--pid", other.pid, "--duration", "14"),
        "stopped": ("--limit", "100MiB", "--stop-before-limit", *ENDLESS),
        "calls": ("--trace-calls", "native.py"),
        "imported": ("native.py",),
        "profiled": ("native.py", "profiled"),
    }
    started = {
        name: project.start("watch", "--json", f"{name}.json", *words)
        for name, words in commands.items()
    }
    try:
        warning = ""
        while "forecast" not in warning and (line := started["killed"].stderr.readline()):
            warning += line
        project.write("warned", "")
        for name, process in started.items():
            process.errors = process.communicate(timeout=200)[1]
            process.result = json.loads((project.folder / f"{name}.json").read_text())["results"][0]
    finally:
        other.kill()
        other.wait()
    started["killed"].warning = warning
    return started


def test_it_warns_with_the_line_and_a_forecast_while_the_job_runs(jobs, shared_project):
    warning = jobs["killed"].warning
    assert f"job.py:{shared_project.line_of('job.py', 'kept.append')}" in warning
    assert "serve().<local kept>" in warning
    assert "at this rate the 16 GiB limit is reached in" in warning


def test_it_outlives_a_killed_job_and_leaves_the_recording(jobs, shared_project):
    killed = jobs["killed"]
    assert killed.returncode == 137
    assert killed.result["verdict"] == "leak"
    assert "SIGKILL" in killed.errors
    (recording,) = shared_project.folder.glob("memwatch-*.jsonl")
    assert recording.name in killed.errors
    recording.write_bytes(recording.read_bytes()[:-20])  # as if memwatch had been killed too
    shown = shared_project.memwatch("report", recording).stdout
    assert shown.startswith("leak") and "kept.append" in shown and "has no end" in shown


def test_it_says_nothing_until_the_end_while_all_is_well(jobs):
    assert jobs["level"].returncode == 0
    assert jobs["level"].errors.count("memwatch: ") == 1
    assert jobs["level"].errors.startswith("cleaned up\n\nmemwatch: clean")


def test_a_worker_process_counts_and_fails_the_gate(jobs):
    result = jobs["child"].result
    verdicts = [(process["role"], process["verdict"]) for process in result["processes"]]
    assert (jobs["child"].returncode, result["signal"]) == (1, "heap")
    assert verdicts == [("main", "clean"), ("worker", "leak")]


@pytest.mark.parametrize(("name", "code"), [("command", 1), ("pid", 0)])
def test_from_outside_it_finds_the_leak_and_says_what_it_cannot_see(jobs, name, code):
    result = jobs[name].result
    assert (jobs[name].returncode, result["verdict"], result["signal"]) == (code, "leak", "rss")
    assert result["diagnosis"] is None
    assert any("from outside" in note for note in result["notes"])


def test_when_asked_it_stops_the_job_short_of_the_limit(jobs):
    stopped = jobs["stopped"]
    assert stopped.returncode == 1 and "cleaned up" in stopped.errors
    assert "before it reached the 100 MiB limit" in stopped.errors


@pytest.mark.parametrize("name", ["calls", "profiled"])
def test_explaining_leaves_the_profile_hook_alone(jobs, name):
    assert jobs[name].result["verdict"] == "leak"
    assert "has its hook: True" in jobs[name].errors
    assert any("a profiler" in gap for gap in jobs[name].result["diagnosis"]["missing"])


def test_a_profiler_that_is_only_imported_does_not_stop_native_tracing(jobs):
    assert "tracing native allocations" in jobs["imported"].errors
    assert not any("a profiler" in gap for gap in jobs["imported"].result["diagnosis"]["missing"])
