"""Baselines that release 0.1.0 saved, against today's explanations."""

import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent.parent / "samples" / "released"
MERGED = [f"merged.py:{name}" for name in ("figures", "failing_op", "new_model")]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(shared_project):
    shutil.copytree(RELEASED, shared_project.folder, dirs_exist_ok=True)
    settings = '[tool.memwatch.overrides."*failing_op"]\niterations = 100\n'
    shared_project.write(
        "pyproject.toml", f"[tool.memwatch]\nepochs = 12\niterations = 6\n{settings}"
    )
    return shared_project


@pytest.fixture(scope="module")
def unchanged(folder):
    return folder.run(*MERGED, "--baseline", "merged-baseline.json")


def test_unchanged_code_passes_though_its_causes_have_new_fingerprints(unchanged):
    assert unchanged.returncode == 0, unchanged.stdout
    for result in unchanged.saved["results"]:
        (leak,) = result["diagnosis"]["leaks"]
        assert result["diagnosis"]["complete"]
        assert leak["fingerprint"] not in result["baseline"]["fingerprints"]


def test_open_figures_are_one_cause_with_advice_to_close_them(unchanged):
    (leak,) = unchanged.results["merged.py:figures"]["diagnosis"]["leaks"]
    assert leak["holder"]["path"][-1].endswith("figs")
    assert "plt.close(" in leak["advice"]


def test_a_small_new_leak_beside_a_merged_cause_fails(folder):
    done = folder.run("merged.py:figures", "--baseline", "merged-baseline.json", PLANTED="1")
    (regression,) = done.results["merged.py:figures"]["regressions"]
    assert "a new cause" in regression
    assert done.returncode == 1
