import os

import pytest

from memwatch.agent.builtin import builtin_scenarios, suite_names
from memwatch.frameworks.registry import BY_MODULE

NAMES = [f"{name}.{e.name}" for name in ("torch", "jax") for e in BY_MODULE[name].catalogue()]
SETTINGS = """
[tool.memwatch]
epochs = 12
iterations = 20
[tool.memwatch.overrides."torch.Recompiling"]
iterations = 2
[tool.memwatch.overrides."torch.CompileEachTrial"]
iterations = 2
[tool.memwatch.overrides."frame.py:followed"]
tolerance = "5KiB"
[tool.memwatch.overrides."view.py:followed"]
tolerance = "1KiB"
[tool.memwatch.overrides."jax.JitShapes"]
iterations = 2
"""
KEPT_ARRAYS = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import keras, numpy as np
model, rows, kept = keras.Sequential([keras.layers.Dense(64)]), np.ones((32, 4), "float32"), []
def step():
    kept.append(model(rows))
"""
# Each is a program, and the same program after its advice was followed.
ADVISED = {
    "view": """
        import torch
        kept = []
        def step():
            kept.append(torch.ones(1, 256, 64)[:, 0])
        def followed():
            kept.append(torch.ones(1, 256, 64)[:, 0].clone())
            assert kept[-1].sum() == 64
        """,
    "frame": """
        import numpy as np, pandas
        kept = []
        def step():
            kept.append(pandas.DataFrame(np.ones((5000, 8))).iloc[:2])
        def followed():
            kept.append(pandas.DataFrame(np.ones((5000, 8))).iloc[:2].copy())
            assert kept[-1].shape == (2, 8)
        """,
    "states": """
        import torch, torchmetrics
        metric = torchmetrics.classification.BinaryAUROC(validate_args=False)
        def step():
            metric.update(torch.linspace(0, 1, 500), torch.arange(500) // 250)
        def followed():
            step()
            assert metric.compute() == 1
            metric.reset()
        """,
}


def test_each_known_leak_has_its_scenarios_and_none_is_in_the_suite():
    scenarios = {name for name in builtin_scenarios() if name.startswith(("torch.", "jax."))}
    assert scenarios == {f"{name}{form}" for name in NAMES for form in ("", "Fixed")}
    assert scenarios.isdisjoint(suite_names())


@pytest.fixture(scope="module")
def done(shared_project, other_python):
    shared_project.write("pyproject.toml", SETTINGS)
    shared_project.write("p.py", KEPT_ARRAYS)
    for name, program in ADVISED.items():
        shared_project.write(f"{name}.py", program)
    advised = [f"{name}.py:{step}" for name in ADVISED for step in ("step", "followed")]
    python = ("--python", other_python("torch-jax"))
    # For a baseline, causes are found but no remedy is tried.
    return shared_project.run(
        "torch.*", "jax.*", "p.py:step", *advised, *python, "--save-baseline", "b.json"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_is_recognised_and_its_workaround_works(done, name):
    result = done.results[name]
    assert result["verdict"] == "leak"
    assert result["accepted"] == ("expected" if result["expected"] else "baselined")
    (leak,) = result["diagnosis"]["leaks"]
    assert (leak["known"]["name"], leak["known"]["fault"]) == (name.partition(".")[2], "usage")
    assert leak["sites"][0]["file"].endswith("_pitfalls.py")
    assert done.results[f"{name}Fixed"]["verdict"] in ("clean", "bounded")


@pytest.mark.slow
def test_kept_arrays_of_keras_on_jax_are_described_and_not_blamed_on_compiling(done):
    leak = done.results["p.py:step"]["diagnosis"]["leaks"][0]
    assert (leak["holder"]["path"], leak["known"]) == (["p", "kept"], None)
    grows = leak["grows"][0]
    assert (grows["what"], grows["bytes_each"]) == ("jax.Array float32 [32, 64] on cpu:0", 8192)


@pytest.mark.slow
def test_the_environment_has_their_versions_and_no_tensorflow(done):
    environment = done.saved["environment"]
    assert environment["torch"].startswith("2.13") and environment["jax"]
    assert environment["tensorflow"] is None


@pytest.mark.slow
def test_the_pytest_plugin_works_under_pytest_7_with_pluggy_1_0(project, other_python):
    project.write("test_it.py", "import pytest\n@pytest.mark.no_leak(1)\ndef test_bad(): ...\n")
    project.write("test_plain.py", "def test_plain(): ...\n")
    home = os.path.dirname(project.package.rstrip(os.sep))
    (project.folder / "memwatch").symlink_to(os.path.join(home, "memwatch"))
    plugin = ("-p", "memwatch.testing.pytest_plugin")
    done = project.call(
        other_python("torch-jax"), "-m", "pytest", *plugin, ".", "--ignore=memwatch"
    )
    assert "pytest-7.2.2, pluggy-1.0.0" in done.stdout, done.stderr
    assert "1 failed, 1 passed" in done.stdout
    assert "no_leak takes only named options" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "array", "has_gpu"),
    [
        ("torch", "torch.ones(1 << 18, device='cuda')", "torch.cuda.is_available()"),
        ("jax", "jax.numpy.ones(1 << 18)", "jax.default_backend() == 'gpu'"),
    ],
)
def test_on_a_gpu_live_memory_is_told_from_reserved(
    project, other_python, framework, array, has_gpu
):
    python = other_python("torch-jax")
    check = f"import {framework}; assert {has_gpu}"
    if not os.path.exists("/dev/nvidiactl") or project.call(python, "-c", check).returncode:
        pytest.skip("there is no GPU that this framework can use")
    code = ("-c", f"kept.append({array})", "--setup", f"import {framework}; kept = []")
    counts = ("--epochs", 10, "--iterations", 10, "--no-explain")
    (result,) = project.run(*code, *counts, "--python", python).results.values()
    assert (result["verdict"], result["signal"]) == ("leak", "device")
    assert result["bytes_per_iteration"] == pytest.approx(1 << 20, rel=0.05)
    assert all(sample["device_reserved"] >= sample["device"] for sample in result["samples"][1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "advice"), [("view", "tensor.clone()"), ("frame", "frame.copy()")]
)
def test_a_view_is_one_cause_and_a_copy_leaves_little(done, name, advice):
    before, after = done.results[f"{name}.py:step"], done.results[f"{name}.py:followed"]
    (leak,) = before["diagnosis"]["leaks"]
    assert (leak["holder"]["expression"], advice in leak["advice"]) == (f"{name}.kept", True)
    assert not after["failure"]
    assert after["bytes_per_iteration"] < before["bytes_per_iteration"] / 50


@pytest.mark.slow
def test_the_list_states_of_a_metric_are_one_cause_and_resetting_it_works(done):
    (leak,) = done.results["states.py:step"]["diagnosis"]["leaks"]
    assert (leak["known"]["name"], leak["holder"]["library"]) == ("MetricStates", "torchmetrics")
    assert done.results["states.py:followed"]["verdict"] in ("clean", "bounded")
