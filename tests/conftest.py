import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import msgspec
import pytest
from hypothesis import settings

import memwatch
from memwatch import clock
from memwatch.model import Run

PACKAGE = os.path.dirname(memwatch.__file__) + os.sep

# A shell ignores Ctrl-C in a job that it starts in the background, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each of the hundreds of processes that the tests start would otherwise compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# The long files come first, so that no core is idle at the end. Those that keep a core busy take
# turns with those that mostly wait for a job.
LONGEST_FIRST = (
    "explain/test_catalogue.py",
    "environments/test_torch_and_jax.py",
    "session/test_watch_attach.py",
    "environments/test_old_tensorflow.py",
    "session/test_watch_processes.py",
    "soak/test_soak.py",
    "session/test_watch_differences.py",
    "test_packaging.py",
    "session/test_watch_servers.py",
    "probes/test_allocators.py",
    "test_recipes.py",
    "session/test_watch_loops.py",
    "session/test_watch_harm.py",
    "session/test_watch_inside.py",
    "session/test_watch_by_time.py",
    "environments/",
    "session/",
    "explain/",
    "bisect/",
    "cli/",
    "frameworks/",
    "testing/",
    "test_notebook.py",
    "processes/",
)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        places = (place for place, start in enumerate(LONGEST_FIRST) if name.startswith(start))
        return next(places, len(LONGEST_FIRST))

    items.sort(key=place)


class Project:
    """A user's folder, in which the real command runs."""

    package = PACKAGE
    command = (sys.executable, "-P", "-m", "memwatch")

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def call(self, *command, **variables):
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "GITHUB_"))
        }
        return subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=800,
        )

    def memwatch(self, *arguments, **variables):
        return self.call(*self.command, *arguments, **variables)

    def run(self, *arguments, command="run", **variables):
        """With the saved JSON as `.saved`, and its results by name as `.results`."""
        saved = self.folder / "saved.json"
        saved.unlink(missing_ok=True)
        done = self.memwatch(command, *arguments, "--json", saved, **variables)
        assert saved.exists(), done.stderr
        assert f'File "{PACKAGE}' not in done.stdout + done.stderr, "a traceback of ours"
        done.saved = json.loads(saved.read_text())
        done.results = {result["name"]: result for result in done.saved["results"]}
        return done

    @staticmethod
    def exit_code_alone(done, name):
        """What a run of several scenarios would have exited with, had it held only this one."""
        return msgspec.convert(done.saved | {"results": [done.results[name]]}, Run).exit_code

    def start(self, *arguments, stderr=subprocess.PIPE, env=None):
        """In a process group of its own."""
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=env,
            text=True,
            start_new_session=True,
        )

    def watch(self, *arguments):
        """The finished command, and its one result."""
        done = self.memwatch("watch", "--json", "watched.json", *arguments)
        return done, json.loads((self.folder / "watched.json").read_text())["results"][0]

    def refusal(self, *arguments):
        """The one line with which the command turns bad input down."""
        done = self.memwatch(*arguments)
        assert done.returncode == 2, done.stdout + done.stderr
        assert len(done.stderr.splitlines()) == 1, done.stderr
        assert done.stdout == ""
        return done.stderr

    def line_of(self, name, text):
        lines = (self.folder / name).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def manual_clock():
    with clock.replaced() as manual:
        yield manual


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a module whose tests look at one run, since each run imports TensorFlow."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """memwatch's cache is kept out of the home folder. uv keeps its own."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    uv_cache = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_CACHE_DIR", uv_cache.strip())
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        yield


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def needed():
    """Gives back what was found. Without it a test is skipped, or fails where CI is set."""

    def needed(found, name):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return found

    return needed


@pytest.fixture(scope="session")
def python_of(needed):
    """The interpreter of a release, such as "3.14", from PATH."""

    @functools.cache
    def find(release):
        found = shutil.which(f"python{release}")
        # pyenv leaves a script of that name even where the release is not chosen.
        return found and not subprocess.run([found, "-V"], capture_output=True).returncode and found

    def python_of(release, is_needed=True):
        if release == "{}.{}".format(*sys.version_info):
            return sys.executable
        return needed(find(release), f"python{release}") if is_needed else find(release)

    return python_of
