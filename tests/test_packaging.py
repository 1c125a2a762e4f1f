"""The package as a user installs it. Its dependencies are borrowed from this environment."""

import shutil
import sys
import sysconfig
import tomllib
import venv
import zipfile

import pytest


def succeed(project, *command):
    done = project.call(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(shared_project, repository, needed):
    needed(shutil.which("git"), "git")
    copy = shared_project.folder / "source"
    for folder in ("memwatch", "scenarios"):
        shutil.copytree(
            repository / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    shutil.copytree(repository / "packaging", copy / "packaging", symlinks=True)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / file, copy)
    author = ("-c", "user.name=memwatch", "-c", "user.email=memwatch@example.invalid")
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "Copy")):
        succeed(shared_project, "git", "-C", copy, *arguments)
    return copy


def installed(project, requirement):
    home = project.folder / "env"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    succeed(
        project,
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        requirement,
    )
    packages = next(home.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_paths()["purelib"])
    where = succeed(project, python, "-c", "import memwatch.scenarios as s; print(s.__file__)")
    assert where.startswith(str(packages))
    return home / "bin" / "memwatch"


@pytest.mark.slow
def test_a_wheel_runs_the_whole_suite_from_another_folder(project, source):
    succeed(project, sys.executable, "-m", "build", "--wheel", "--outdir", "dist", source)
    (wheel,) = project.folder.glob("dist/*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"memwatch"}
    assert not any(name.endswith("/keras.py") or "/keras/" in name for name in names)
    data = [path for path in (source / "memwatch").rglob("*") if path.is_file()]
    assert {str(path.relative_to(source)) for path in data} <= set(names)
    output = succeed(project, installed(project, wheel), "run", "--all")
    rows = output.partition("per iteration  RSS delta")[2].splitlines()[1:-1]
    assert len(rows) == 17
    assert sum("leak (expected)" in row for row in rows) == 5


@pytest.mark.slow
def test_an_install_from_git_runs_and_explains_a_builtin_scenario(project, source):
    command = installed(project, f"git+file://{source}")
    output = succeed(project, command, "run", "keras.InputLayer")
    assert "keras_layers.py" in output
    assert "this is TensorFlow's (NewVariable)" in output


def test_slim_differs_only_in_its_name_and_in_needing_no_framework(repository):
    full, slim = (
        tomllib.loads((repository / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "packaging/slim")
    )
    full["dependencies"] = [d for d in full["dependencies"] if not d.startswith("tensorflow")]
    differing = {key for key in full | slim if full.get(key) != slim.get(key)}
    assert differing == {"name", "description", "optional-dependencies"}


@pytest.mark.slow
def test_slim_installs_from_git_with_all_of_the_code(project, source):
    command = installed(project, f"git+file://{source}#subdirectory=packaging/slim")
    packages = next(command.parent.parent.glob("lib/python*/site-packages"))
    assert list(packages.glob("memwatch_slim-*.dist-info"))
    files = (path for path in (source / "memwatch").rglob("*") if path.is_file())
    assert [path for path in files if not (packages / path.relative_to(source)).exists()] == []
    assert "torch.KeptGraph" in succeed(project, command, "list")
