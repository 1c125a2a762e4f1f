"""What release 0.1.0 promised: its flags, its public names and the files that it wrote."""

import inspect
import json
import shutil
from pathlib import Path

import pytest

import memwatch
from memwatch import cli

RELEASED = Path(__file__).parent / "samples" / "released"
SURFACE = json.loads((RELEASED / "surface.json").read_text())
PLAIN_STEPS = ["clean", "capped", "held", "native", "descriptors"]


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_every_released_flag_is_still_taken(command):
    parameters = cli.memwatch.commands[command].params
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    assert set(SURFACE["flags"][command]) <= flags


@pytest.mark.parametrize("name", SURFACE["names"])
def test_every_released_name_keeps_its_arguments_and_attributes(name):
    value, released = getattr(memwatch, name), SURFACE["names"][name]
    assert name in memwatch.__all__
    assert set(released["attributes"]) <= set(dir(value))
    if released["arguments"]:
        parameters = inspect.signature(value).parameters.values()
        assert set(released["arguments"]) <= {parameter.name for parameter in parameters}
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert all(old == new for old, new in zip(released["arguments"], positional, strict=False))
        added = [p for p in parameters if p.name not in released["arguments"]]
        assert all(parameter.default is not parameter.empty for parameter in added)


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_a_released_run_opens_whole(tmp_path):
    name = "run.json"
    memwatch.save_run(memwatch.load_run(RELEASED / name), tmp_path / name)
    old, new = (json.loads((folder / name).read_text()) for folder in (RELEASED, tmp_path))
    assert old["results"] and is_within(old["results"], new["results"])


def against_the_baseline(project, steps, **variables):
    shutil.copy(RELEASED / "work.py", project.folder)
    flags = ("--epochs", "12", "--iterations", "40", "--baseline", RELEASED / "baseline.json")
    return project.run(*(f"work.py:{step}" for step in steps), *flags, **variables)


def fingerprints(result):
    return [leak["fingerprint"] for leak in (result.get("diagnosis") or {}).get("leaks", [])]


@pytest.mark.parametrize(
    "steps", [PLAIN_STEPS, pytest.param(["new_layer"], marks=pytest.mark.slow)], ids=str
)
def test_a_released_baseline_passes_on_unchanged_code(project, steps):
    done = against_the_baseline(project, steps)
    assert done.returncode == 0, done.stdout
    released = json.loads((RELEASED / "run.json").read_text())["results"]
    for old in (result for result in released if result["name"] in done.results):
        new = done.results[old["name"]]
        assert (new["verdict"], fingerprints(new)) == (old["verdict"], fingerprints(old))


def test_a_released_baseline_fails_on_a_new_leak(project):
    done = against_the_baseline(project, ["held"], PLANTED="1")
    assert done.returncode == 1 and done.results["work.py:held"]["regressions"]
