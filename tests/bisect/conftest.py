"""Real wheels in a local index, and a real git repository."""

import os
import subprocess
import sys
import textwrap
import zipfile

import pytest

from memwatch.bisect.measuring import environment_for

LEAKY = "kept = []\n\ndef work():\n    kept.append(bytes(4000))\n"
CLEAN = "def work():\n    bytes(4000)\n"
BROKEN = "raise ImportError('this version is broken')\n"


class Index:
    """A folder in the layout of the simple repository API, which can mark a release as yanked."""

    leaky, clean, broken = LEAKY, CLEAN, BROKEN

    def __init__(self, folder):
        self.folder = folder

    def release(self, name, version, code, *, requires=(), yanked=False, tag="py3-none-any"):
        page = self.folder / name / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        wheel = page.with_name(f"{name}-{version}-{tag}.whl")
        info = f"{name}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
        files = {
            f"{name}/__init__.py": f"VERSION = {version!r}\n{code}",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(wheel, "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
        mark = " data-yanked='a leak'" if yanked else ""
        with page.open("a") as links:
            links.write(f"<a href='{wheel.name}'{mark}>{wheel.name}</a>\n")
        return wheel


class Checkout:
    leaky, clean, broken = LEAKY, CLEAN, BROKEN

    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self, subject, files=None):
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))
            self.git("add", name)
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """Every file, those in .git too."""
        return {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    """A folder outside the project. It takes the caches, and no setting of this machine applies."""
    folder = tmp_path_factory.mktemp("elsewhere")
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "GIT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return folder


@pytest.fixture
def index(elsewhere, monkeypatch):
    (elsewhere / "index").mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", (elsewhere / "index").as_uri())
    return Index(elsewhere / "index")


@pytest.fixture
def site(elsewhere, monkeypatch):
    """Part of the user's environment: a folder in which they have installed packages."""
    folder = elsewhere / "site"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def install(site):
    def install(wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)

    return install


@pytest.fixture
def checkout(project):
    return Checkout(project.folder)


@pytest.fixture
def imported():
    """What some code prints in a process that `memwatch run` would start for a version."""

    def imported(prepared, code):
        start = "import subprocess, sys; subprocess.run([sys.executable, '-P', '-c', sys.argv[1]])"
        done = subprocess.run(
            [sys.executable, "-c", start, code],
            cwd=prepared.folder,
            env=environment_for(prepared),
            capture_output=True,
            text=True,
        )
        return (done.stdout or done.stderr).splitlines()[-1]

    return imported
