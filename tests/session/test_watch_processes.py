"""Jobs with pools and other children. They mostly sleep, so they run side by side."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

WORK = """
    import os, time

    kept = []

    def load(number, leaks=True):
        batch = b"x" * 50_000 + bytes(number % 7)
        if leaks:
            kept.append(batch)
        time.sleep(0.02)

    def is_explained(name):
        '''Whether the recording has a holder for two processes, or for the one named `one`.'''
        with open(f"{name}.jsonl") as recording:
            found = sum('"retained_by":["' in line for line in recording)
        return found >= (1 if name.startswith("one") else 2)

    def rounds(name):
        deadline = time.monotonic() + 150
        while not is_explained(name) and time.monotonic() < deadline:
            yield range(20)
"""
POOLS = """
    import concurrent.futures, multiprocessing, sys
    from work import load, rounds

    if __name__ == "__main__":
        name = sys.argv[1]
        if name == "joblib":
            from joblib import Parallel, delayed
            for numbers in rounds(name):
                Parallel(2, batch_size=1)(map(delayed(load), numbers))
        else:
            executor = name == "executor"
            context = multiprocessing.get_context(None if executor else name)
            make = concurrent.futures.ProcessPoolExecutor if executor else context.Pool
            with make(2) as pool:
                for numbers in rounds(name):
                    list(pool.map(load, numbers, chunksize=1))
"""
ALONE = """
    import sys
    from work import load, rounds

    for numbers in rounds(sys.argv[1]):
        for number in numbers:
            load(number)
    for number in range(600):  # tracing slowed it, so its rate per second has to be steady again
        load(number)
"""
LEVEL = """
    import functools, multiprocessing, os, signal, time
    from work import load

    if __name__ == "__main__":
        doomed = multiprocessing.Process(target=time.sleep, args=(200,))
        doomed.start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=100) as pool:
            pool.map(functools.partial(load, leaks=False), range(900), chunksize=1)
        os.kill(doomed.pid, signal.SIGKILL)
        doomed.join()
"""
COPYING = """
    import multiprocessing, sys, time

    if sys.argv[1] == "objects":
        data = [str(number) * 60 for number in range(250_000)]
    else:
        data = memoryview(b"x" * 100_000_000)[::400]

    def read(part):
        time.sleep(0.05)
        return sum(1 for _ in data[part * 2_500 : (part + 1) * 2_500])

    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(read, range(240), chunksize=1)
"""
MANY = """
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(sum(pool.map(abs, range(300), chunksize=1)))
"""
WITHOUT_AGENT = """
    import subprocess, sys

    code = "import time\\nkept = []\\nfor _ in range(900): kept += [b'x'*200000]; time.sleep(.02)"
    subprocess.run([sys.executable, "-I", "-c", code], check=True)
"""
GROWING = """
    import concurrent.futures, time

    def grow():
        kept = []
        for _ in range(4000):
            kept.append(b"x" * 100_000)
            time.sleep(0.02)
        print("never stopped")

    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(grow).result()
"""
STOP = ("--limit", "100MiB", "--stop-before-limit", "--no-explain")
KINDS = ("fork", "spawn", "forkserver", "executor", "joblib")


@pytest.fixture(scope="module")
def jobs(shared_project):
    project = shared_project
    sources = {"work": WORK, "pools": POOLS, "alone": ALONE, "level": LEVEL, "many": MANY}
    sources |= {"copying": COPYING, "without_agent": WITHOUT_AGENT, "growing": GROWING}
    for name, source in sources.items():
        project.write(f"{name}.py", source)
    project.write("train.sh", f'#!/bin/sh\n{sys.executable} "$@"\necho done').chmod(0o755)
    commands = {kind: ("pools.py", kind) for kind in KINDS} | {
        "one-shell": ("--inside", "--", "./train.sh", "alone.py", "one-shell"),
        "level": ("--fail-on-leak", "level.py"),
        "objects": ("copying.py", "objects"),
        "bytes": ("copying.py", "bytes"),
        "many": ("many.py",),
        "without-agent": ("without_agent.py",),
        "outside": ("--", "./train.sh", "without_agent.py"),
        "stopped": (*STOP, "growing.py"),
        "stopped-shell": (*STOP, "--inside", "--", "./train.sh", "growing.py"),
    }
    started = {
        name: project.start("watch", "--json", f"{name}.json", "--record", f"{name}.jsonl", *words)
        for name, words in commands.items()
    }
    for name, job in started.items():
        job.printed, job.said = job.communicate(timeout=250)
        job.result = json.loads((project.folder / f"{name}.json").read_text())["results"][0]
    return started


def with_role(result, role):
    return [process for process in result["processes"] if process["role"] == role]


@pytest.mark.parametrize("kind", KINDS)
def test_each_worker_has_its_own_verdict_line_and_holder(jobs, shared_project, kind):
    result, line = jobs[kind].result, shared_project.line_of("work.py", "batch = ")
    assert (result["verdict"], result["unit"]) == ("leak", "task"), jobs[kind].said
    assert with_role(result, "main")[0]["verdict"] != "leak"
    assert len(with_role(result, "worker")) == 2
    for worker in with_role(result, "worker"):
        assert worker["bytes_per_iteration"] == pytest.approx(50_000, rel=0.1)
        assert worker["diagnosis"]["sites"][0]["line"] == line
        assert worker["diagnosis"]["retained_by"] == ["work", "kept"]


def test_workers_with_one_cause_share_a_row_and_a_warning(jobs):
    *warnings, report = re.split("memwatch: (?:leak|growing)", jobs["fork"].said)[1:]
    (row,) = [line for line in report.splitlines() if "leak: " in line]
    assert "2 workers" in row and "per task, work.py:" in row and "held by work.kept" in row
    # A notice of growth is repeated once, as a leak, if the job lasts long enough for that.
    sure = ["not called a leak yet" not in warning for warning in warnings if "held by" in warning]
    assert sure in ([False], [True], [False, True])


def test_a_recording_gives_the_same_processes_again(jobs, shared_project):
    shared_project.memwatch("report", "fork.jsonl", "--json", "again.json")
    again = json.loads((shared_project.folder / "again.json").read_text())["results"][0]
    assert again["processes"] == jobs["fork"].result["processes"]


def test_inside_finds_the_line_in_the_python_of_a_shell_script(jobs):
    shell = jobs["one-shell"]
    assert (shell.returncode, shell.printed) == (0, "done\n")
    assert shell.result["diagnosis"]["retained_by"] == ["work", "kept"], shell.said
    assert with_role(shell.result, "main")[0]["watched_from"] == "outside"
    assert with_role(shell.result, "alone.py")[0]["verdict"] == "leak"


def test_level_workers_pass_and_their_endings_are_reported(jobs):
    level = jobs["level"]
    assert (level.returncode, level.result["verdict"]) == (0, "clean"), level.said
    assert "recycled" in level.said and "killed by SIGKILL" in level.said


def test_copy_on_write_is_named_and_the_advice_works(jobs):
    objects, shared = jobs["objects"].result, jobs["bytes"].result
    assert objects["verdict"] == "bounded" and "copy-on-write" in objects["summary"]
    assert with_role(objects, "worker")[0]["copied_bytes"] > 80_000_000
    assert "one bytes object stays shared" in jobs["objects"].said
    assert shared["verdict"] == "clean" and "copy-on-write" not in jobs["bytes"].said


def test_many_short_lived_workers_are_counted_and_not_all_kept(jobs):
    many = jobs["many"]
    assert many.printed == f"{sum(range(300))}\n"
    listed = len(with_role(many.result, "worker"))
    counted = int(re.search(r"not listed \(worker: (\d+)\)", many.said)[1])
    assert listed < 70
    assert 300 <= listed + counted <= 302  # the last two workers get no task, and may be seen


def test_a_child_without_the_agent_is_watched_from_outside(jobs):
    result = jobs["without-agent"].result
    (child,) = [process for process in result["processes"] if process["role"] != "main"]
    assert (result["verdict"], child["watched_from"], child["signal"]) == ("leak", "outside", "rss")


@pytest.mark.parametrize("name", ["stopped", "stopped-shell"])
def test_the_whole_job_stops_when_a_worker_nears_the_limit(jobs, name):
    (pid,) = [worker["pid"] for worker in with_role(jobs[name].result, "worker")]
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert "short of the 100 MiB limit" in jobs[name].said
    assert jobs[name].returncode and "never stopped" not in jobs[name].printed


def test_the_users_own_sitecustomize_still_runs_in_every_process(project):
    project.write("mine/sitecustomize.py", "MARK = 'mine'")
    show = "import sys; print(sys.modules['sitecustomize'].MARK, sys.path[1:])"
    project.write(
        "job.py", f"{show}\nimport subprocess; subprocess.run([sys.executable, '-c', {show!r}])"
    )
    path = os.pathsep.join([str(project.folder / "mine"), str(Path(project.package).parent)])
    plain = project.call(sys.executable, "job.py", PYTHONPATH=path)
    assert plain.stdout.count("mine [") == 2
    for words in (["job.py"], ["--inside", "--", sys.executable, "job.py"]):
        assert project.memwatch("watch", *words, PYTHONPATH=path).stdout == plain.stdout


def test_a_short_lived_interpreter_does_not_load_the_agent(project):
    code = "import sys; print([m for m in sys.modules if m.startswith(('memwatch.', 'psutil'))])"
    assert project.memwatch("watch", "--inside", "--", sys.executable, "-c", code).stdout == "[]\n"


def test_a_file_beside_a_child_shadows_a_module_that_the_agent_loaded_late(project):
    project.write("platform.py", "NAME = 'mine'")
    project.write(
        "job.py",
        """
        import sys, time
        while "memwatch.agent.job.main" not in sys.modules:
            time.sleep(0.05)
        import platform
        print(platform.NAME)
        """,
    )
    assert project.memwatch("watch", "--inside", "--", sys.executable, "job.py").stdout == "mine\n"


def test_an_interpreter_from_another_environment_is_not_disturbed(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "bare"])
    python = shutil.which("python", path=project.folder / "bare" / "bin")
    code = "import time; time.sleep(3); print('finished')"
    done, result = project.watch("--inside", "--", python, "-c", code)
    assert (done.returncode, done.stdout) == (0, "finished\n")
    assert done.stderr.lstrip().startswith("memwatch: ") and result["failure"] is None


def test_a_leak_in_a_python_command_suggests_inside(jobs):
    assert jobs["outside"].result["verdict"] == "leak"
    assert "add --inside" in jobs["outside"].said


def test_inside_is_refused_for_a_running_process(project):
    assert "goes with -- COMMAND" in project.refusal("watch", "--inside", "--pid", os.getpid())


@pytest.mark.slow
def test_the_workers_of_a_keras_dataset_are_followed(project):
    project.write("work.py", WORK)
    project.write(
        "job.py",
        """
        import keras, numpy as np
        from work import is_explained, load

        class Batches(keras.utils.PyDataset):
            def __len__(self):
                return 6000

            def __getitem__(self, index):
                load(index)
                return np.zeros((4, 2), "float32"), np.zeros((4, 1), "float32")

        class Stop(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None):
                self.model.stop_training = is_explained("keras")

        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(Batches(workers=2, use_multiprocessing=True), callbacks=[Stop()], verbose=0)
        """,
    )
    done, result = project.watch("--record", "keras.jsonl", "job.py")
    assert result["verdict"] == "leak", done.stderr
    assert result["diagnosis"]["retained_by"] == ["work", "kept"]
    assert [worker["verdict"] for worker in with_role(result, "worker")] == ["leak", "leak"]
