import json
import signal

import pytest

from memwatch.bisect.git import Repository
from memwatch.bisect.measuring import Unusable
from memwatch.bisect.target_file import TargetFile
from memwatch.bisect.work_tree import WorkTree
from memwatch.processes.interpreter import Interpreter

STEP = "import app\n\ndef step():\n    app.work()\n"
BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
BACKEND = """
import os, shutil

def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy(os.environ["WHEEL"], folder))
"""
# As an editable install does: an import hook that points into the checkout.
HOOK = """
import importlib.util, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "app":
            return importlib.util.spec_from_file_location(name, {file!r})

sys.meta_path.insert(0, Finder())
"""


@pytest.fixture
def prepare(checkout, elsewhere, monkeypatch):
    def prepare(commit, target="train.py:step", folder=".", build=False):
        monkeypatch.chdir(checkout.folder / folder)
        repository = Repository(checkout.folder / folder)
        return WorkTree(
            repository, TargetFile.find(target), elsewhere, Interpreter(), build=build
        ).prepare(commit)

    return prepare


@pytest.mark.slow
def test_an_interrupted_search_goes_on_and_leaves_the_checkout_alone(project, checkout, elsewhere):
    first = checkout.commit("Start", {"app.py": checkout.clean})
    good = checkout.commit("Change nothing")
    bad = checkout.commit("Keep <b>[red]results", {"app.py": checkout.leaky})
    checkout.commit("Add the step", {"train.py": STEP})
    checkout.git("bisect", "start")
    project.write("app.py", "an unfinished edit")
    before = checkout.snapshot()
    saved = elsewhere / "saved.json"
    command = ("bisect", "train.py:step", "--good", first, "--budget", "4", "--json", saved)

    with project.start(*command) as process:
        next(line for line in process.stderr if ": good" in line)
        process.send_signal(signal.SIGINT)
        process.communicate()
    partial = json.loads(saved.read_text())
    assert (process.returncode, partial["interrupted"]) == (130, True)
    assert [step["outcome"] for step in partial["bisect"]["steps"]] == ["good", "bad"]
    assert checkout.snapshot() == before

    done = project.memwatch(*command, "--report", elsewhere / "report")
    answer = json.loads(saved.read_text())["bisect"]
    assert done.returncode == 0, done.stderr
    assert (answer["last_good"], answer["first_bad"]) == (good, bad)
    assert answer["steps"][-1] == partial["bisect"]["steps"][-1]
    assert "going on from 2 runs" in done.stderr
    for text in ("Keep <b>[red]results", "app.py:4", "app.kept", "uncommitted changes"):
        assert text in done.stdout
    assert "<b>[red]" not in (elsewhere / "report" / "index.html").read_text()
    assert checkout.snapshot() == before
    assert not list((elsewhere / "cache" / "memwatch" / "bisect").iterdir())


@pytest.mark.slow
def test_git_bisect_run_skips_a_commit_that_does_not_import(project, checkout):
    project.write("train.py", STEP)
    good = checkout.commit("Start", {"app.py": checkout.clean})
    broken = checkout.commit("Break it", {"app.py": checkout.broken})
    bad = checkout.commit("Leak", {"app.py": checkout.leaky})
    command = ("run", "train.py:step", "--git-bisect", "--no-explain", "--budget", "4")
    assert project.memwatch(*command).returncode == 1
    checkout.git("bisect", "start", bad, good)
    project.call("git", "bisect", "run", *project.command, *command)
    assert f"git bisect skip {broken}" in checkout.git("bisect", "log")


def test_git_bisect_maps_bad_usage_too(project):
    assert project.memwatch("run", "--git-bisect", "missing.py:step").returncode == 125


@pytest.mark.parametrize("editable", ["path", "hook"])
def test_editable_code_comes_from_the_commit(
    checkout, prepare, imported, site, editable, monkeypatch
):
    old = checkout.commit("Old", {"src/app/__init__.py": "AGE = 'old'"})
    files = {"src/app/__init__.py": "AGE = 'new'", "src/app/later.py": "", "train.py": STEP}
    checkout.commit("New", files)
    if editable == "path":
        monkeypatch.setenv("PYTHONPATH", str(checkout.folder / "src"))
    else:
        (site / "hook.py").write_text(HOOK.format(file=f"{checkout.folder}/src/app/__init__.py"))
        (site / "sitecustomize.py").write_text("import hook")
    prepared = prepare(old)
    assert imported(prepared, "import app; print(app.AGE)") == "old"
    assert "No module named 'app.later'" in imported(prepared, "import app.later")


def test_a_compiled_module_of_the_checkout_is_refused(project, checkout, prepare, imported):
    old = checkout.commit("Old", {"train.py": STEP})
    project.write("fast.so", "")
    code = f"import sys; sys.path.append({str(checkout.folder)!r}); import fast"
    assert "add --build" in imported(prepare(old), code)


def test_with_build_each_commit_is_installed(checkout, prepare, imported, index):
    old = checkout.commit("Old", {"pyproject.toml": BUILD_SYSTEM, "backend.py": BACKEND})
    new = checkout.commit("New", {"backend.py": "raise SystemExit(1)", "train.py": STEP})
    wheel = index.release("app", "1", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEEL", str(wheel))
        assert imported(prepare(old, build=True), "import app; print(app.VERSION)") == "1"
        with pytest.raises(Unusable, match="does not build"):
            prepare(new, build=True)


def test_the_step_finds_untracked_data_and_the_commits_own_files(project, checkout, prepare):
    old = checkout.commit("Old", {"jobs/settings.txt": "old", ".gitignore": "data/"})
    checkout.commit("New", {"jobs/settings.txt": "new", "jobs/train.py": STEP})
    project.write("jobs/data/rows.csv", "1,2")
    prepared = prepare(old, f"{checkout.folder}/jobs/train.py:step", "jobs")
    assert prepared.target == "train.py:step"
    names = ("settings.txt", "data/rows.csv", "train.py")
    assert [(prepared.folder / name).read_text() for name in names] == ["old", "1,2", STEP]


def test_bad_usage_gets_one_line(project, checkout):
    old = checkout.commit("Old", {"train.py": STEP})
    checkout.commit("New")
    for arguments, complaint in [
        (("--good", "v9"), "no revision 'v9'"),
        (("--good", "HEAD", "--bad", old), "wrong order"),
        (("--good", "HEAD"), "are one commit"),
        (("--good", old, "--package", "h5py"), "give either"),
    ]:
        assert complaint in project.refusal("bisect", "train.py:step", *arguments)


def test_no_repository_gets_one_line(project, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.folder.parent))
    project.write("train.py", STEP)
    assert "not in a git repository" in project.refusal("bisect", "train.py:step", "--good", "v1")
