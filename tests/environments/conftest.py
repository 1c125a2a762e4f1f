from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def other_python(repository, needed):
    """The interpreter of an environment that `make environments` has built."""

    def other_python(name):
        python = repository / ".venv" / "environments" / name / "bin" / "python"
        return needed(python.exists() and python, f"the environment {name} (make environments)")

    return other_python


@pytest.fixture(scope="session")
def packages_of():
    def packages_of(python):
        folder = next(Path(python).parent.parent.glob("lib/python*/site-packages"))
        return {path.name for path in folder.iterdir()} - {"__pycache__"}

    return packages_of


@pytest.fixture(scope="module", autouse=True)
def with_own_cache(own_cache):
    """Every test here runs another interpreter, whose agent is kept in memwatch's cache."""
