import contextlib
import json
import os
import signal
import subprocess
import time

import psutil
import pytest

PROGRAM = """
import subprocess, time

def quick():
    pass

def stuck():
    child = subprocess.Popen(["sleep", "1000"])
    open("started", "w").close()
    time.sleep(1000)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def interrupt(project, number, ready):
    """The exit code, once every process and scratch file of the run has gone."""
    project.write("p.py", PROGRAM)
    scratch = project.folder / "t"
    scratch.mkdir()
    arguments = "run p.py:quick p.py:stuck -j 1 --epochs 3 --iterations 1 --json saved.json"
    with subprocess.Popen(
        [*project.command, *arguments.split()],
        cwd=project.folder,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as command:
        try:
            wait_for(lambda: ready(psutil.Process(command.pid)))
            started = psutil.Process(command.pid).children(recursive=True)
            command.send_signal(number)
            assert b"Traceback" not in command.communicate(timeout=60)[1]
        finally:
            command.kill()
    wait_for(lambda: not any(map(is_running, started)))
    assert not list(scratch.glob("memwatch-*"))
    return command.returncode, len(started)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_what_has_finished(project, number):
    outcome = interrupt(project, number, lambda _: (project.folder / "started").exists())
    assert outcome == (128 + number, 3)
    saved = json.loads((project.folder / "saved.json").read_text())
    assert saved["interrupted"]
    assert [result["name"] for result in saved["results"]] == ["p.py:quick"]


def test_a_killed_parent_leaves_no_process(project):
    outcome = interrupt(project, signal.SIGKILL, lambda _: (project.folder / "started").exists())
    assert outcome == (-signal.SIGKILL, 3)


def test_ctrl_c_during_the_import_leaves_no_process(project):
    assert interrupt(project, signal.SIGINT, lambda parent: parent.children()) == (130, 1)
