import http.server
import importlib.metadata
import shlex
import shutil
import socket
import threading
import venv
import zipfile
from pathlib import Path

import pytest

from memwatch.bisect.measuring import Unusable
from memwatch.bisect.releases import PackageRange, Releases
from memwatch.processes.interpreter import Interpreter

STEP = "import leakylib\n\ndef step():\n    leakylib.work()\n"


@pytest.fixture
def releases(elsewhere):
    def releases(package, build=False):
        return Releases(
            "load.py:step", PackageRange.parse(package), elsewhere, Interpreter(), build=build
        )

    return releases


@pytest.mark.slow
def test_it_finds_both_boundaries_around_the_installed_release(project, index, install, site):
    index.release("helper", "2.0", "")
    index.release("leakylib", "1.0", index.clean)
    index.release("leakylib", "1.1", index.broken)
    install(index.release("leakylib", "1.2", index.leaky, yanked=True))
    index.release("leakylib", "1.3", f"import helper\n{index.clean}", requires=["helper>=2"])
    check = "import importlib.metadata as m\nassert m.version('leakylib') == leakylib.VERSION\n"
    project.write("load.py", STEP + check)
    before = {file: file.read_bytes() for file in site.rglob("*.py")}

    arguments = ("load.py:step", "--package", "leakylib", "--budget", "4", "--report", "report")
    done = project.run(*arguments, command="bisect")

    answer = done.saved["bisect"]
    assert done.returncode == 0
    assert [answer[key] for key in ("last_good", "first_bad", "first_fixed")] == [
        "1.0",
        "1.2",
        "1.3",
    ]
    assert answer["maybe_first_bad"] == ["1.1"]
    good, skipped, bad, fixed = answer["steps"]
    assert "this version is broken" in skipped["reason"]
    assert bad["rate"] == pytest.approx(4000, rel=0.05)
    assert [len(step["iterations"]) for step in (good, bad, fixed)] == [2, 2, 2]
    # The length of a whole run depends on the machine, and the short one is cut from the bad end's.
    assert good["iterations"][0] == fixed["iterations"][0] < bad["iterations"][0] / 2 + 15
    assert fixed["changed"] == {"helper": "2.0"}
    for text in ("leakylib!=1.1,!=1.2", "it may also be 1.1", "with helper 2.0", "uv cache clean"):
        assert text in done.stdout
        assert text in (project.folder / "report" / "index.html").read_text()
    assert "left" in done.stderr
    assert {file: file.read_bytes() for file in site.rglob("*.py")} == before
    assert project.memwatch("report", "saved.json").stdout == done.stdout


@pytest.mark.slow
def test_a_range_that_begins_at_a_leak_gives_only_the_fix(project, index):
    constant = "small = []\n\ndef always():\n    small.append(bytes(60))\n"
    for minor, code in enumerate([index.leaky, index.leaky, index.clean]):
        index.release("leakylib", f"1.{minor}", constant + code)
    project.write("load.py", f"{STEP}    leakylib.always()\n")
    done = project.run(
        "load.py:step", "--package", "leakylib==1.0..1.2", "--budget", "4", command="bisect"
    )
    answer = done.saved["bisect"]
    assert done.returncode == 0
    assert (answer["last_good"], answer["first_bad"], answer["first_fixed"]) == (None, None, "1.2")
    assert answer["requirement"] == "leakylib>=1.2"
    assert answer["steps"][-1]["verdict"] == "leak"


def test_only_releases_that_a_user_would_get_are_listed(index, install, releases):
    for version in ("0.9", "1.0", "1.0.post1", "1.10", "2.0rc1"):
        index.release("leakylib", version, "")
    index.release("leakylib", "1.1", "", yanked=True)
    index.release("leakylib", "1.2", "", tag="cp27-cp27m-win32")
    install(index.release("leakylib", "1.3", "", yanked=True))
    assert releases("LeakyLib").versions == ["0.9", "1.0", "1.0.post1", "1.3", "1.10"]
    assert releases("leakylib==1.1..2.0rc1").versions == ["1.1", "1.3", "1.10", "2.0rc1"]


def test_only_the_dependencies_that_a_release_needs_are_changed(index, install, releases, imported):
    install(index.release("base", "1", ""))
    install(index.release("user", "1", "", requires=["base<2"]))
    install(index.release("fine", "1", ""))
    for name in ("base", "user", "fine"):
        index.release(name, "2", "")
    index.release("leakylib", "1", "", requires=["base", "absent; python_version < '3'"])
    # psutil is installed, and this index does not have it.
    index.release("leakylib", "2", "", requires=["base>=2", "user", "fine", "psutil"])
    index.release("leakylib", "3", "", requires=["absent"])
    found = releases("leakylib==1..3")

    assert found.prepare("1").changed == {}
    assert found.prepare("2").changed == {"base": "2", "user": "2"}
    code = "import leakylib, base, fine; print(leakylib.VERSION, base.VERSION, fine.VERSION)"
    assert imported(found.prepare("2"), code) == "2 2 1"
    assert importlib.metadata.version("base") == "1"
    with pytest.raises(Unusable, match=r"does not install.*absent"):
        found.prepare("3")


def test_the_settings_of_pip_apply_where_uv_has_none(index, releases, elsewhere, monkeypatch):
    index.release("leakylib", "1", "")
    index.release("leakylib", "2", "")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{index.folder / 'leakylib'} {elsewhere / 'missing'}")
    assert releases("leakylib==1..2").versions == ["1", "2"]


@pytest.mark.parametrize(
    ("package", "complaint"),
    [
        ("unknown", "the index has no package unknown"),
        ("leakylib", "leakylib is not installed"),
        ("leakylib==2..1", "wrong order"),
        ("leakylib==1..7", "no release 7"),
        ("leakylib>=1", "is not NAME or NAME==LOW..HIGH"),
    ],
)
def test_bad_usage_gets_one_line(project, index, package, complaint):
    index.release("leakylib", "1", "")
    index.release("leakylib", "2", "")
    project.write("load.py", STEP)
    assert complaint in project.refusal("bisect", "load.py:step", "--package", package)


def test_a_target_that_no_release_can_load_gets_one_line(project, index):
    index.release("leakylib", "1", "")
    index.release("leakylib", "2", "")
    project.write("load.py", STEP)
    assert "did you mean step" in project.refusal(
        "bisect", "load.py:stp", "--package", "leakylib==1..2"
    )


def test_an_index_that_does_not_answer_gets_one_line(project, monkeypatch):
    project.write("load.py", STEP)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it is ours, and it does not listen
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        complaint = project.refusal("bisect", "load.py:step", "--package", "leakylib")
    assert "the package index cannot be read" in complaint


@pytest.mark.parametrize("status", [401, 403])
def test_wrong_credentials_are_not_taken_for_a_missing_package(project, monkeypatch, status):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    project.write("load.py", STEP)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://name:hunter2@127.0.0.1:{server.server_port}/simple"
        monkeypatch.setenv("UV_DEFAULT_INDEX", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        complaint = project.refusal("bisect", "load.py:step", "--package", "leakylib")
        server.shutdown()
    assert f"refused the credentials ({status}" in complaint
    assert "hunter2" not in complaint


@pytest.mark.slow
def test_the_search_that_a_run_in_another_python_suggests_works_as_printed(project, index):
    index.release("leakylib", "1.0", index.clean)
    native = "import ctypes\nmalloc = ctypes.CDLL(None).malloc\n\ndef work():\n    malloc(4000)\n"
    wheel = index.release("leakylib", "1.1", native)
    venv.create(project.folder / "its env", symlinks=True)
    packages = next(project.folder.glob("its env/lib/python*/site-packages"))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    with next(packages.glob("leakylib-*/RECORD")).open("a") as record:
        record.write("leakylib/_native.so,,\n")
    for name in ("psutil", "msgspec", "memray"):  # the index of this test does not have them
        shutil.copytree(Path(importlib.import_module(name).__path__[0]), packages / name)
    project.write("load.py", STEP)
    project.write("pyproject.toml", "[tool.memwatch]\nbudget = 2\n")

    ran = project.run("load.py:step", "--python", "its env", "--epochs", 10, "--iterations", 200)
    advice = ran.results["load.py:step"]["diagnosis"]["leaks"][0]["advice"]
    _, command, *arguments = shlex.split(advice.partition(": ")[2])
    answer = project.run(*arguments, command=command).saved["bisect"]
    assert (answer["last_good"], answer["first_bad"]) == ("1.0", "1.1")
