import psutil
import pytest

PROGRAM = """
import ctypes, itertools, os, subprocess, sys, time
import memwatch, numpy as np

calls = itertools.count()
kept = []

def on_call_35(action):
    if next(calls) == 35:
        action()

def raises():
    print("about to fail")
    on_call_35(lambda: {}["missing"])

def exits():
    on_call_35(lambda: sys.exit(0))

def vanishes():
    on_call_35(lambda: os._exit(7))

def segfaults():
    on_call_35(lambda: ctypes.string_at(0))

def hangs():
    on_call_35(lambda: time.sleep(1000))

def balloons():
    on_call_35(lambda: [np.ones(1 << 20) for _ in range(1000)])

def leaks_then_raises():
    kept.append(bytes(100_000))
    if next(calls) == 85:
        raise RuntimeError("out of room")

@memwatch.scenario
def cleans_up():
    yield raises
    open("cleaned", "w").close()

def leaves_a_child():
    if next(calls) == 0:
        kept.append(subprocess.Popen(["sleep", "1000"], start_new_session=True))
        open("child", "w").write(str(kept[0].pid))
"""
FAULTS = {
    "raises": ("exception", "KeyError: 'missing'"),
    "exits": ("exit", "exit(0)"),
    "vanishes": ("exit", "code 7"),
    "segfaults": ("crash", "SIGSEGV"),
    "hangs": ("timeout", "--timeout"),
    "balloons": ("memory", "--max-memory"),
}


@pytest.fixture(scope="module")
def done(shared_project):
    shared_project.write("p.py", PROGRAM)
    targets = [
        f"p.py:{name}" for name in (*FAULTS, "leaks_then_raises", "cleans_up", "leaves_a_child")
    ]
    limits = ("--timeout", 15, "--max-memory", "1GiB", "--no-explain")
    return shared_project.run(*targets, "--epochs", 10, "--iterations", 10, *limits)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_an_error_with_its_cause_and_its_samples(done, name):
    result = done.results[f"p.py:{name}"]
    kind, cause = FAULTS[name]
    assert (result["verdict"], result["failure"]["kind"]) == ("error", kind)
    assert cause in result["summary"]
    assert result["summary"] in done.stdout
    assert [sample["iteration"] for sample in result["samples"]] == [0, 10, 20, 30]


@pytest.mark.parametrize("name", ["raises", "exits", "segfaults", "hangs", "balloons"])
def test_the_traceback_is_the_users_alone(done, name, shared_project):
    traceback = done.results[f"p.py:{name}"]["failure"]["traceback"]
    assert f"in {name}" in traceback
    assert shared_project.package not in traceback


def test_what_a_failing_scenario_printed_is_shown(done):
    assert "about to fail" in done.stdout


def test_clean_up_runs_after_a_step_that_raises(done, shared_project):
    assert done.results["p.py:cleans_up"]["verdict"] == "error"
    assert (shared_project.folder / "cleaned").exists()


def test_samples_that_already_show_a_leak_outrank_the_failure(done):
    result = done.results["p.py:leaks_then_raises"]
    assert (result["verdict"], result["failure"]["kind"]) == ("leak", "exception")
    assert done.returncode == 1


def test_the_others_still_run_and_leave_no_child_behind(done, shared_project):
    assert done.results["p.py:leaves_a_child"]["verdict"] == "clean"
    child = int((shared_project.folder / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
