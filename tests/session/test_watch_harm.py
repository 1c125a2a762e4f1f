"""Jobs that a careless watcher would damage or misjudge. They mostly sleep, so they run at once."""

import json

import pytest

LEAK = """
    import os, sys, time

    kept = []

    def turns(size=100_000):
        '''Leaks until memwatch has warned about it.'''
        deadline = time.monotonic() + 150
        while not os.path.exists(f"{sys.argv[0]}.done") and time.monotonic() < deadline:
            kept.append(bytes(size))
            time.sleep(0.02)
            yield
"""
LEAKING = {
    "finalizers": """
        import gc, threading, weakref
        from leaking import turns

        gc.set_threshold(20)  # almost any allocation of memwatch's would start a collection
        main, elsewhere, made, freed = threading.get_ident(), [], 0, 0

        class Row:
            def __del__(self):
                global freed
                freed += 1
                if threading.get_ident() != main:
                    elsewhere.append(1)
                with open("rows", "a") as file:  # a copy of the process would write here too
                    file.write("x")

        for _ in turns():
            row = Row()
            row.cycle, made = row, made + 1
        del row
        gc.collect()
        print(len(elsewhere), made - freed, made - len(open("rows").read()))
    """,
    "own tracing": """
        import tracemalloc
        from leaking import turns

        for _ in turns():
            assert not tracemalloc.is_tracing()
            tracemalloc.start()
            block = bytes(50_000)
            assert tracemalloc.get_traced_memory()[0] >= 50_000
            tracemalloc.take_snapshot()
            tracemalloc.stop()
        print("finished")
    """,
    "modules": """
        import sys
        from leaking import turns

        before = set(sys.modules)
        for _ in turns():
            pass
        print(sorted(set(sys.modules) - before))
    """,
    "restart": """
        import os, sys
        if len(sys.argv) == 1:
            os.execv(sys.executable, [sys.executable, sys.argv[0], "again"])
        from leaking import turns
        for _ in turns():
            pass
        print(sys.argv[1:])
    """,
    "children": """
        import os, signal
        from leaking import turns

        signalled = []
        signal.signal(signal.SIGCHLD, lambda *_: signalled.append(1))
        os.register_at_fork(before=lambda: signalled.append(2))
        for _ in turns():
            try:
                signalled.append(os.waitpid(-1, os.WNOHANG))
            except ChildProcessError:
                pass
        print(signalled)
    """,
    "free blocks": """
        import ctypes, time
        from leaking import kept, turns

        class Mallinfo(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype = Mallinfo

        def free_blocks():
            libc.malloc_trim(0)  # it joins the blocks that are neighbours
            return libc.mallinfo2().counts[1]

        def branch(depth):  # each leaf has a stack of its own, as the calls in a framework do
            if not depth:
                return bytes(8)
            left = branch(depth - 1)
            return left, branch(depth - 1)

        before = free_blocks()
        for turn, _ in enumerate(turns()):
            if turn % 25 == 0:
                branch(13)
        for _ in range(50):  # the tracing ends a moment after the warning
            if free_blocks() < before + 3000:
                break
            kept.append(bytes(500_000))
            time.sleep(0.1)
        print(free_blocks() < before + 3000)
    """,
}
OTHERS = {
    "garbage": """
        import time
        class Node:
            def __init__(self):
                self.cycle, self.data = self, bytes(100_000)
        for _ in range(900):
            Node()
            time.sleep(0.02)
    """,
    "old garbage": """
        import time
        class Trial:
            def __init__(self):
                self.data, self.cycle, self.history = b"x" * 2_000_000, self, []
        long_lived = [[number] for number in range(100_000)]
        for _ in range(600):
            trial = Trial()
            for epoch in range(400):
                trial.history.append({"loss": [0.0]})
            time.sleep(0.06)
    """,
    "other program": """
        import os
        os.execvp("sh", ["sh", "-c", "sleep 8; exit 6"])
    """,
    "killed": """
        import os, time
        time.sleep(10)
        os.kill(os.getpid(), 9)
    """,
}


@pytest.fixture(scope="module")
def jobs(shared_project):
    project, started = shared_project, {}
    project.write("leaking.py", LEAK)
    for name, source in (LEAKING | OTHERS).items():
        project.write(f"{name}.py", source)
        started[name] = project.start("watch", "--json", f"{name}.json", f"{name}.py")
    for name, process in started.items():
        process.errors = ""
        while name in LEAKING and "forecast" not in process.errors:
            process.errors += process.stderr.readline() or "(it ended before any forecast)"
        project.write(f"{name}.py.done", "")
    for name, process in started.items():
        process.output, rest = process.communicate(timeout=200)
        process.errors += rest
        process.result = json.loads((project.folder / f"{name}.json").read_text())["results"][0]
    return started


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("finalizers", "0 0 0"),
        ("own tracing", "finished"),
        ("modules", "[]"),
        ("restart", "['again']"),
        ("children", "[]"),
        ("free blocks", "True"),
    ],
)
def test_a_job_is_not_disturbed_while_its_leak_is_explained(jobs, name, output):
    job = jobs[name]
    assert (job.returncode, job.output.strip()) == (0, output), job.errors
    assert job.result["verdict"] == "leak"
    assert job.result["diagnosis"]["retained_by"][-1] == "kept"


@pytest.mark.parametrize("name", ["garbage", "old garbage"])
def test_garbage_that_python_will_free_is_no_leak(jobs, name):
    assert jobs[name].result["verdict"] in ("clean", "bounded"), jobs[name].errors


def test_young_garbage_gets_no_leak_warning(jobs):
    assert "memwatch: leak" not in jobs["garbage"].errors


def test_another_program_is_watched_from_outside_after_exec(jobs):
    assert jobs["other program"].returncode == 6
    assert "watched from outside after that" in jobs["other program"].errors


def test_a_killed_job_without_a_leak_is_an_error(jobs):
    result = jobs["killed"].result
    assert (jobs["killed"].returncode, result["verdict"]) == (137, "error")
    assert any("no leak explains its death" in note for note in result["notes"])


def test_a_second_watcher_of_one_recording_is_refused(project):
    project.write("job.py", "import time; print('ready', flush=True); time.sleep(60)")
    with project.start("watch", "--record", "job.jsonl", "job.py") as first:
        first.stdout.readline()
        try:
            refusal = project.refusal("watch", "--record", "job.jsonl", "job.py")
        finally:
            first.terminate()
    assert "another watcher is recording" in refusal
