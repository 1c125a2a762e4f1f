"""Each known leak is reproduced, matched and worked around on the installed TensorFlow."""

import sys

import pytest

from memwatch.agent.builtin import builtin_scenarios
from memwatch.frameworks.registry import BY_MODULE

ENTRIES = [entry for entry in BY_MODULE["tensorflow"].catalogue() if not entry.fixed_in]
NAMES = [entry.name for entry in ENTRIES if not entry.share]
OF_WHOLE_CAUSES = [entry.name for entry in ENTRIES if entry.share]
# Counts and not a budget, so that a busy machine sees as much as an idle one.
SLOW = {"PredictLoop": 24, "ExhaustedDataset": 50, "DatasetMap": 20, "CustomGradient": 20}


@pytest.fixture(scope="module")
def results(shared_project):
    overrides = "".join(
        f'[tool.memwatch.overrides."pitfalls.{name}"]\niterations = {count}\n'
        for name, count in SLOW.items()
    )
    more = '[tool.memwatch.overrides."*Fixed"]\niterations = 60\n'
    more += '[tool.memwatch.overrides."pitfalls.NewVariable"]\nexplain = true\n'
    settings = f"[tool.memwatch]\nepochs = 12\niterations = 6\n{overrides}{more}"
    shared_project.write("pyproject.toml", settings)
    # For a baseline, causes are found but no remedy is tried, which halves the time.
    return shared_project.run(*both_forms(NAMES), "--save-baseline", "baseline.json").results


def both_forms(names):
    return [f"pitfalls.{name}{form}" for name in names for form in ("", "Fixed")]


def test_the_scenarios_are_those_of_the_catalogue():
    pitfalls = {name for name in builtin_scenarios() if name.startswith("pitfalls.")}
    assert pitfalls == set(both_forms(NAMES + OF_WHOLE_CAUSES))


@pytest.mark.slow
def test_whole_causes_are_recognised_and_worked_around(project):
    counts = {"*": 100, "*NewModel": 6, "*ReloadedTable*": 4}
    overrides = "".join(
        f'[tool.memwatch.overrides."{name}"]\niterations = {count}\n'
        for name, count in counts.items()
    )
    project.write("pyproject.toml", f"[tool.memwatch]\nepochs = 12\n{overrides}")
    results = project.run(*both_forms(OF_WHOLE_CAUSES)).results
    for name in OF_WHOLE_CAUSES:
        result = results[f"pitfalls.{name}"]
        assert result["accepted"] == "expected"
        assert [leak["known"]["name"] for leak in result["diagnosis"]["leaks"]] == [name]
        assert results[f"pitfalls.{name}Fixed"]["verdict"] in ("clean", "bounded")
    (remedy,) = results["pitfalls.NewModel"]["diagnosis"]["remedies"]
    assert (remedy["name"], remedy["outcome"]) == ("clear_session", "stopped")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_leaks_and_is_recognised(results, name):
    result = results[f"pitfalls.{name}"]
    assert (result["verdict"], result["accepted"]) == ("leak", "expected")
    assert result["diagnosis"]["leaks"][0]["known"]["name"] == name
    assert result["diagnosis"]["sites"][0]["file"].endswith("pitfalls.py")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_workaround_works(results, name):
    assert results[f"pitfalls.{name}Fixed"]["verdict"] in ("clean", "bounded")


@pytest.mark.slow
def test_a_new_layer_shows_its_native_frames_and_what_helps(results):
    diagnosis = results["pitfalls.NewVariable"]["diagnosis"]
    frames = diagnosis["leaks"][0]["native_frames"]
    assert frames[0] == "var_handle_op"
    assert any("Instantiate" in frame for frame in frames)
    rates = {remedy["name"]: remedy["bytes_per_iteration"] for remedy in diagnosis["remedies"]}
    assert max(rates["clear_session"], rates["clear_kernel_cache"]) < 7000


@pytest.mark.slow
def test_retracing_names_the_argument_and_graph_growth_the_ops(results):
    (trace,) = results["pitfalls.Retracing"]["diagnosis"]["leaks"][0]["grows"]
    assert trace["per_iteration"] == 1
    assert "argument factor changed from Python float" in trace["detail"]
    assert (
        "Square" in results["pitfalls.GraphGrowth"]["diagnosis"]["leaks"][0]["grows"][0]["detail"]
    )


@pytest.mark.slow
def test_allow_known_accepts_predict_but_no_leak_on_top_of_it(project):
    project.write(
        "serve.py",
        """
        import keras, numpy as np
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        answers = []
        def plain():
            return model.predict(np.ones((1, 4)), verbose=0)
        def keeps():
            answers.append(plain())
        """,
    )
    done = project.run(
        "serve.py:plain", "serve.py:keeps", "--epochs", 12, "--iterations", 12, "--allow-known"
    )
    assert [result["accepted"] for result in done.saved["results"]] == ["catalogued", None]
    assert done.results["serve.py:keeps"]["diagnosis"]["retained_by"] == ["serve", "answers"]
    assert done.returncode == 1


def test_the_docs_page_is_made_from_the_catalogue(project, repository):
    made = project.call(sys.executable, repository / "docs" / "make_known_leaks.py").stdout
    assert made == (repository / "docs" / "known-leaks.md").read_text()
