"""Diffs that git takes, other people's patches, and changing the user's files."""

import codecs
import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from memwatch.errors import MemwatchError
from memwatch.fix import patches
from memwatch.fix.project import Project

TEXT = "# é\nlog = []\ndef step():\n    s = 'é'; log.append(s)  #!\n    return log[-1]\n"
FIXED = TEXT.replace("; log.append(s)  #!\n", "\n    log.append(s)  #!\n    del log[:-1]\n")
FORMS = {
    "plain": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "Latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    "Shift JIS": lambda text: f"# coding: shift_jis\n{text}".replace("é", "表").encode("shift_jis"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "form feed": lambda text: text.replace("def", "\f\ndef").encode(),
    "one CRLF": lambda text: text.replace("[]\n", "[]\r\n").encode(),
    "all": lambda text: (
        text.rstrip().replace("\n", "\r\n").replace("    ", "\t").encode("utf-8-sig")
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, needed):
    needed(shutil.which("git"), "git")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def git_apply(diff):
    subprocess.run(["git", "apply"], input=diff, check=True, capture_output=True)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_file_keeps_its_form_and_git_takes_the_diff(program, form):
    found = program(form(TEXT))
    Path("m.py").write_bytes(form(TEXT))
    git_apply(patches.unified_diff(found.contents, found.changed()))
    assert Path("m.py").read_bytes() == form(FIXED)


@pytest.mark.parametrize("name", ["my job.py", "größe.py", 'a"b\\c.py', "-x.py"])
def test_git_takes_any_file_name(name):
    Path(name).write_bytes(b"a\n")
    git_apply(patches.unified_diff({name: b"a\n"}, {name: b"b\n", "new.py": b"c\n"}))
    assert (Path(name).read_bytes(), Path("new.py").read_bytes()) == (b"b\n", b"c\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if x: log.append(1)  # why\n", "if x:  # why\n    pass\n"),
        ("# first\nlog.append(1)\nf()\n", "# first\nf()\n"),
        ("f(); log.append(1); g()\n", "f()\ng()\n"),
        ("log.append(\n    f(1,\n      2),\n)\n", "f(1, 2)\n"),
    ],
)
def test_comments_and_neighbours_of_a_removed_statement_stay(program, text, expected):
    assert program("log = []\n" + text).text() == "log = []\n" + expected


DIFF = "--- a/m.py\n+++ b/m.py\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"


def read(patch, tmp_path):
    Path("m.py").write_text("a\nb\n")
    return patches.read_patch(patch, Path("x.diff"), Project(None), tmp_path / "copy")


@pytest.mark.parametrize(
    "patch",
    [
        DIFF.encode(),
        DIFF.rstrip().encode(),
        codecs.BOM_UTF8 + DIFF.replace("\n", "\r\n").encode(),
        DIFF.replace("\n", "\r\n").encode("utf-16"),
        DIFF.replace("+1,2", "+1,7").encode(),
        DIFF.replace("a/", "").replace("b/", "").encode(),
    ],
)
def test_a_patch_is_read_as_people_and_tools_save_it(patch, tmp_path):
    assert read(patch, tmp_path) == ({"m.py": b"a\nb\n"}, {"m.py": b"a\nc\n"})
    assert Path("m.py").read_text() == "a\nb\n"


@pytest.mark.parametrize(
    "patch",
    [
        "",
        "not a diff",
        DIFF.replace("-b", "-z"),
        DIFF.replace("m.py", "../m.py"),
        DIFF.replace("m.py", ".venv/m.py"),
        "--- a/m.py\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-b\n",
    ],
)
def test_a_patch_that_is_not_for_the_projects_own_files_is_refused(patch, tmp_path):
    Path(".venv").mkdir()
    for path in (Path(".venv/pyvenv.cfg"), Path(".venv/m.py"), tmp_path / "m.py"):
        path.write_text("a\nb\n")
    with pytest.raises(MemwatchError, match=r"^x\.diff "):
        read(patch.encode(), tmp_path)
    assert Path(".venv/m.py").read_text() == (tmp_path / "m.py").read_text() == "a\nb\n"


BEFORE, AFTER = {"a.py": b"1", "b.py": b"1"}, {"a.py": b"2", "b.py": b"2"}


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def two_files():
    for name, content in BEFORE.items():
        Path(name).write_bytes(content)


def test_applying_keeps_the_mode(two_files):
    Path("a.py").chmod(0o755)
    patches.apply(Path(), BEFORE, AFTER)
    assert files() == AFTER
    assert Path("a.py").stat().st_mode & 0o777 == 0o755


def test_nothing_is_applied_if_one_file_changed_meanwhile(two_files):
    Path("b.py").write_bytes(b"mine")
    with pytest.raises(MemwatchError, match=r"b\.py changed while memwatch ran"):
        patches.apply(Path(), BEFORE, AFTER)
    assert files() == {"a.py": b"1", "b.py": b"mine"}


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_nothing_is_applied_if_the_disk_fills_at_the_second_file(two_files, monkeypatch, call):
    real, calls = getattr(os, call), []

    def fails_the_second_time(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, call, fails_the_second_time)
    with pytest.raises(MemwatchError, match="No space left"):
        patches.apply(Path(), BEFORE, AFTER)
    assert files() == BEFORE
