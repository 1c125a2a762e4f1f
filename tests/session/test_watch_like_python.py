"""A watched script cannot tell the difference, and each odd ending gets a true result."""

import json
import os
import signal
import subprocess
import sys

import pytest

INTROSPECTION = """
    import json, os, sys, threading
    print(json.dumps({
        "argv": sys.argv, "orig": sys.orig_argv[1:], "path": sys.path, "name": __name__,
        "file": __file__, "spec": __spec__ and __spec__.name, "globals": sorted(globals()),
        "stdin": sys.stdin.read(), "threads": threading.active_count(),
        "main": sys.modules["__main__"].__dict__ is globals(),
        "heavy": [name for name in ("tensorflow", "numpy", "scipy") if name in sys.modules],
    }))
    sys.exit(7)
"""


def both(project, *words, text=""):
    def call(*command):
        return subprocess.run(
            command, cwd=project.folder, input=text, capture_output=True, text=True, timeout=100
        )

    return call(sys.executable, *words), call(*project.command, "watch", *words)


@pytest.mark.parametrize("words", [["app/job.py"], ["-m", "app.job"], ["app"]])
def test_it_has_pythons_arguments_paths_streams_and_exit_code(project, words):
    for name in ("job", "__main__"):
        project.write(f"app/{name}.py", INTROSPECTION)
    plain, watched = both(project, *words, "--json", "x", "-h", "--", "é", text="typed\n")
    assert json.loads(watched.stdout) == json.loads(plain.stdout)
    assert watched.returncode == plain.returncode == 7
    assert not list(project.folder.glob("*.jsonl")), "no recording is left unasked"


@pytest.mark.parametrize("source", ["def f():\n    raise KeyError('k')\nf()", "def f(:"])
def test_its_traceback_is_pythons_own(project, source):
    project.write("job.py", source)
    plain, watched = both(project, "job.py")
    assert watched.returncode == 1
    before, _, ours = watched.stderr.partition("\nmemwatch: ")
    assert before == plain.stderr
    assert ours.startswith("error") and plain.stderr.splitlines()[-1][:8] in ours


def test_a_file_beside_it_shadows_a_module_that_memwatch_uses(project):
    project.write("secrets.py", "TOKEN = 'mine'")
    project.write("job.py", "import secrets; print(secrets.TOKEN)")
    assert both(project, "job.py")[1].stdout == "mine\n"


def test_forks_and_spawned_workers_run_once_and_report_once(project):
    project.write(
        "job.py",
        """
        import multiprocessing, os, sys

        def double(x):
            return 2 * x

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [1, 2]), flush=True)
            if os.fork() == 0:
                sys.exit(5)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        """,
    )
    done = project.memwatch("watch", "job.py")
    assert (done.returncode, done.stdout) == (0, "[2, 4]\n5\n")
    assert done.stderr.count("memwatch: ") == 1


@pytest.mark.parametrize(
    ("source", "code", "gated", "verdict"),
    [("import os; os._exit(0)", 0, 4, "inconclusive"), ("import os; os._exit(9)", 9, 9, "error")],
)
def test_a_sudden_exit_gets_a_result(project, source, code, gated, verdict):
    project.write("job.py", source)
    assert project.memwatch("watch", "job.py").returncode == code
    done, result = project.watch("--fail-on-leak", "job.py")
    assert (done.returncode, result["verdict"], result["job"]["exit_code"]) == (
        gated,
        verdict,
        code,
    )
    assert ("too short to judge" if code == 0 else "code 9") in result["summary"]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_exactly_once(project, kill):
    project.write(
        "job.py",
        """
        import signal, sys, time
        got = []
        signal.signal(signal.SIGTERM, lambda *_: got.append(1))
        # It lingers, so that a second SIGTERM would be counted.
        signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.5) or sys.exit(10 + len(got)))
        print("ready", flush=True)
        while not got:
            time.sleep(0.01)
        print("got it", flush=True)
        time.sleep(60)
        """,
    )
    with project.start("watch", "job.py") as watch:
        watch.stdout.readline()
        kill(watch.pid, signal.SIGTERM)
        watch.stdout.readline()
        watch.send_signal(signal.SIGUSR1)
        assert watch.wait(60) == 11


def test_the_job_outlives_memwatch(project):
    project.write(
        "job.py",
        """
        import os, signal, time
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(3)  # long enough for a sample that no one takes
        print("finished")
        """,
    )
    done = project.memwatch("watch", "job.py")
    assert (done.stdout, done.stderr) == ("finished\n", "")


@pytest.mark.parametrize(
    ("words", "way_out"),
    [
        (["missing.py"], "no such file: missing.py"),
        (["-m", "no_such_module"], "no module named"),
        ([], "give one thing to watch"),
        (["sleep", "1"], "put -- before it"),
        (["--", "no-such-command"], "cannot run no-such-command"),
        (["--pid", "999999999"], "there is no process"),
        (["--trace", "t.json", "--", "sleep", "1"], "cannot work from outside"),
        (["--tolerance", "lots", "job.py"], "is not a size"),
        (["--checkpoint", "model.zip", "job.py"], ".keras"),
        (["--record", "job.py", "job.py"], "would overwrite job.py"),
        (["--json", "job.py", "job.py"], "would overwrite job.py"),
    ],
)
def test_bad_usage_is_refused_before_the_job_starts(project, words, way_out):
    project.write("job.py", "print('ran')")
    assert way_out in project.refusal("watch", *words)
