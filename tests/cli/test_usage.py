import sys

import pytest


@pytest.mark.parametrize("arguments", ["--help", "--version", "list", "run --help"])
def test_quick_commands_import_nothing_heavy(project, arguments):
    done = project.call(sys.executable, "-X", "importtime", "-m", "memwatch", *arguments.split())
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "memwatch.cli" in imported
    assert not imported & {"tensorflow", "keras", "numpy", "scipy", "matplotlib"}


def test_list_shows_descriptions_and_marks(project):
    lines = project.memwatch("list", "keras.*").stdout.splitlines()
    assert len(lines) == 4
    assert lines[0].endswith("a new Conv2D(2, 3, relu). [expected leak: 71.3 KiB]")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("wtach", "Did you mean 'watch'"),
        ("run", "nothing to run"),
        ("run basic.Constnt", "did you mean basic.Constant"),
        ("run --all --epochs 0", "at least 3"),
        ("run --all --epochs -2", "at least 3"),
        ("run --all --epochs 2", "at least 3"),
        ("run --all --epochs many", "--epochs"),
        ("run --all --iterations 0", "1 or more"),
        ("run --all --jobs 0", "1 or more"),
        ("run --all --budget 0", "budget is 0"),
        ("run --all --tolerance lots", "--tolerance: 'lots' is not a size"),
        ("run --all --epoch 5", "--epochs"),
        ("run --all --json file/run.json", "cannot write file/run.json"),
        ("run --all --json .", "it is a folder"),
        ("run --all --report file", "cannot write file/"),
        ("run trian.py:step", "no such file: trian.py; did you mean train.py?"),
        ("run train.py:", "not a whole target"),
        ("run -c (", "not Python"),
        ("run --setup x=1", "--setup goes with -c"),
        ("list train.py", "registers no scenario; name a function, as in train.py:step"),
        (
            "run broken.py:step",
            "broken.py failed on import: ZeroDivisionError: division by zero (line 2)",
        ),
    ],
)
def test_bad_input_gets_one_clear_line(project, arguments, words):
    project.write("file", "")
    project.write("train.py", "def step(): pass")
    project.write("broken.py", "x = 0\n1 / x\n")
    assert words in project.refusal(*arguments.split())


def test_targets_that_cannot_be_loaded_do_not_stop_the_others(project):
    project.write(
        "p.py",
        """
        import memwatch
        number = 3
        def step(): pass
        def needs(batch): pass
        def lazy(): yield
        def returns_lazy(): return lazy()
        @memwatch.scenario
        def forgets_its_step(): pass
        """,
    )
    causes = {
        "p.py:number": "not callable",
        "p.py:stpe": "did you mean step?",
        "p.py:needs": "without arguments",
        "p.py:lazy": "runs none of its body",
        "p.py:returns_lazy": "returned the generator lazy, whose body has not run",
        "p.py:forgets_its_step": "not a step",
        "nowhere:step": "no module named nowhere",
    }
    done = project.run(*causes, "p.py:step", "--epochs", 3, "--iterations", 10)
    assert done.returncode == 2
    assert done.results["p.py:step"]["verdict"] == "clean"
    for name, cause in causes.items():
        assert cause in done.results[name]["summary"]
    assert "Traceback" not in done.stdout + done.stderr
