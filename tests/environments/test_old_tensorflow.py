import json
import sys

import pytest

pytestmark = pytest.mark.slow

STEPS = """
import tensorflow as tf
import memwatch
import {keras} as keras

weights, kept = tf.Variable([1.0, 2.0]), []

def zeros():
    tf.zeros((4, 4))

def keeps():
    kept.append(tf.constant([1.0]))

@memwatch.scenario
def model():
    built = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    built.compile("sgd", "mse")
    return built
"""
FIT = """
import gc, numpy as np, tf_keras as keras, memwatch
from memwatch.agent.steps.runner import frozen_heap

with frozen_heap():
    print(gc.get_freeze_count() > 100_000)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
model.compile("sgd", "mse")
callback = memwatch.WatchCallback()
model.fit(np.ones((8, 4)), np.ones((8, 2)), epochs=12, verbose=0, callbacks=[callback])
print(callback.result.iterations, callback.result.unit)
"""
COUNTS = ("--epochs", 12, "--iterations", 100)


def first_leak(result):
    return result["diagnosis"]["leaks"][0]


@pytest.mark.parametrize(
    ("version", "keras", "entry"),
    [("2.15", "keras", "EagerTensor"), ("2.16", "tf_keras", "EagerConstant")],
)
def test_a_leak_of_the_release_is_told_from_the_users_own(
    project, other_python, packages_of, version, keras, entry
):
    python = other_python(f"tensorflow-{version}")
    before = packages_of(python)
    project.write("p.py", STEPS.format(keras=keras))
    targets = ("p.py:zeros", "p.py:keeps")
    done = project.run(*targets, *COUNTS, "--python", python, "--save-baseline", "baseline.json")
    zeros, keeps = done.saved["results"]
    assert done.saved["environment"]["tensorflow"].startswith(version)
    assert done.saved["environment"][keras].startswith(version)
    assert (first_leak(zeros)["known"]["name"], first_leak(zeros)["holder"]) == (entry, None)
    assert "upgrade to TensorFlow 2.17" in first_leak(zeros)["advice"]
    assert (keeps["diagnosis"]["retained_by"], first_leak(keeps)["known"]) == (["p", "kept"], None)
    briefly = ("--epochs", 3, "--iterations", 2, "--no-explain", "--clear-session")
    (model,) = project.run("p.py:model", *briefly, "--python", python).results.values()
    assert (model["failure"], model["iterations"]) == (None, 6)
    assert packages_of(python) == before

    # Release 0.1.0 did not know these leaks, and gave them another fingerprint.
    baseline = project.folder / "baseline.json"
    baseline.write_text(baseline.read_text().replace(f'"{entry}:', '"unheld:'))
    (project.folder / "now.json").write_text(json.dumps(done.saved))
    compared = project.memwatch("compare", baseline, "now.json")
    assert compared.returncode == 0, compared.stdout + compared.stderr


@pytest.fixture(scope="module")
def slim_wheel(shared_project, repository):
    command = (sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", "dist")
    shared_project.call("cp", "-rL", repository / "packaging" / "slim", "slim")
    done = shared_project.call(*command, "slim")
    assert done.returncode == 0, done.stderr
    return next(shared_project.folder.glob("dist/memwatch_slim-*.whl"))


def with_slim(project, other, *requirements):
    """An environment that borrows the other's packages, into which pip installs memwatch-slim."""
    home = project.folder / "env"
    project.call(other, "-m", "venv", "--without-pip", home)
    borrowed = next(other.parent.parent.glob("lib/python*/site-packages"))
    link = next(home.glob("lib/python*/site-packages")) / "borrowed.pth"
    link.write_text(f"import site; site.addsitedir({str(borrowed)!r})")
    pip = (sys.executable, "-m", "pip", "--python", home, "install", "--no-compile")
    done = project.call(*pip, *requirements, PYTHONPATH="")
    assert done.returncode == 0, done.stderr
    return home / "bin" / "python"


def test_slim_changes_no_package_and_finds_the_leak(project, other_python, packages_of, slim_wheel):
    def names(python):
        return {n.partition("-")[0].lower() for n in packages_of(python) if "dist-info" in n}

    other = other_python("tensorflow-2.15")
    python = with_slim(project, other, slim_wheel)
    assert "memwatch_slim" in names(python)
    assert names(python) & (names(other) | {"tensorflow"}) == set()
    project.command = (python.with_name("memwatch"),)
    code = ("-c", "tf.zeros((4, 4))", "--setup", "import tensorflow as tf")
    (result,) = project.run(*code, *COUNTS, "--allow-known", PYTHONPATH="").results.values()
    assert (result["verdict"], result["accepted"]) == ("leak", "catalogued")


def test_the_callback_works_with_tf_keras_on_python_3_12(project, other_python, slim_wheel):
    least = ("--no-deps", slim_wheel, "msgspec", "psutil")  # all that the callback needs
    python = with_slim(project, other_python("tensorflow-2.16"), *least)
    done = project.call(python, project.write("fit.py", FIT), PYTHONPATH="")
    assert done.stdout.split() == ["True", "12", "epoch"], done.stderr
