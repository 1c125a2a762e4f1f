import sys
import venv

import pytest

KEEPS = """
import os, sys, psutil, own_library
kept = []
def step():
    assert psutil.__version__ == "of the environment", psutil.__file__
    assert sys.prefix == os.environ["EXPECTED_PREFIX"]
    kept.append(bytearray(2000))
"""


@pytest.fixture(scope="module")
def bare(shared_project):
    venv.create(shared_project.folder / "bare", symlinks=True)
    return shared_project.folder / "bare"


def test_an_interpreter_that_cannot_be_used_is_refused(project):
    old = project.write(
        "old-python",
        """
        #!/bin/sh
        echo 'memwatch-facts:{"version": [3, 9, 18], "implementation": "CPython"}'
        """,
    )
    broken = project.write("broken", "#!/bin/sh\necho no such library >&2\nexit 127\n")
    for file in (old, broken):
        file.chmod(0o755)
    project.write("job.py", "")
    assert "no interpreter at 'nowhere'" in project.refusal("run", "-c", "1", "--python", "nowhere")
    assert "is CPython 3.9.18, and memwatch needs CPython 3.11" in project.refusal(
        "watch", "--python", old, "job.py"
    )
    assert "(no such library)" in project.refusal("run", "-c", "1", "--python", broken)
    assert "from outside" in project.refusal("watch", "--python", sys.executable, "--", "true")


@pytest.mark.slow
def test_a_builtin_scenario_says_which_framework_is_missing(project, bare):
    assert "needs TensorFlow" in project.refusal("run", "--all", "--python", bare)
    assert "needs PyTorch" in project.refusal("run", "torch.KeptGraph", "--python", bare)


@pytest.mark.slow
def test_the_environments_own_packages_win_but_not_its_memwatch(project, packages_of):
    import psutil

    home = project.folder / "env"
    venv.create(home, symlinks=True)
    packages = next(home.glob("lib/python*/site-packages"))
    project.call("cp", "-r", psutil.__path__[0], packages)
    with (packages / "psutil" / "__init__.py").open("a") as file:
        file.write("\n__version__ = 'of the environment'\n")
    (packages / "own_library.py").touch()
    (packages / "memwatch.py").write_text("raise SystemExit('another memwatch')")
    before = packages_of(home / "bin" / "python")
    project.write("p.py", KEEPS)
    done = project.run("p.py:step", "--python", "env", "--spawn", EXPECTED_PREFIX=str(home))
    assert done.results["p.py:step"]["diagnosis"]["retained_by"] == ["p", "kept"]
    assert packages_of(home / "bin" / "python") == before


@pytest.mark.slow
def test_a_watched_script_has_the_search_path_of_its_environment(project, bare):
    # The manual lists these two variables, through which children are followed.
    names = "sorted(os.environ.keys() - {'MEMWATCH_JOB', 'PYTHONPATH'})"
    project.write("job.py", f"import os, sys\nprint(sys.executable, sys.path, {names})")
    done, _ = project.watch("--python", bare, "job.py")
    assert done.stdout == project.call(bare / "bin" / "python", "job.py").stdout


@pytest.mark.slow
def test_python_3_12_warns_of_a_fork_only_for_the_jobs_own_threads(project, other_python):
    project.write(
        "job.py",
        """
        import os, threading, time

        def fork():
            os.wait() if os.fork() else os._exit(0)

        fork()
        print("alone", flush=True, file=__import__("sys").stderr)
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        fork()
        """,
    )
    done = project.memwatch("watch", "--python", other_python("tensorflow-2.16"), "job.py")
    before, _, after = done.stderr.partition("alone")
    assert "multi-threaded" not in before
    assert after.count("job.py:4: DeprecationWarning: This process") == 1
