"""Which loops are found in a script. One job has them all, since TensorFlow is slow to load."""

import pytest

from memwatch.judge.loops import judge_loop
from memwatch.session.recording import read_recording

pytestmark = pytest.mark.slow

SCRIPT = """
    import os, sys, time, traceback, weakref
    import keras, numpy as np, tensorflow as tf
    from tensorflow.python.eager import context

    loaded = [(np.ones(1 << 17), time.sleep(0.1)) for _ in range(75)]  # as steady as a leak
    print("started:", context.context_safe() is not None and context.context_safe()._initialized)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2048)])
    model.compile("sgd", "mse")
    x, y = np.ones((800, 4), "float32"), np.ones((800, 2048), "float32")

    @tf.function
    def scaled(values, rate):
        return model(values) * rate

    def retrace():
        tensor = tf.ones((1, 4))
        seen = weakref.ref(tensor)
        for step in range(1200):
            scaled(tf.ones((1, 4)), 0.5 ** (step // 8))
        del tensor
        print("kept alive:", seen() is not None)

    model.fit(x, y, batch_size=8, verbose=0)
    model.evaluate(x, y, batch_size=8, verbose=0)
    model.predict(np.tile(x, (20, 1)), batch_size=16, verbose=0)
    for _ in range(40):
        model(x[:1])
    optimizer, weight = keras.optimizers.SGD(), tf.Variable(1.0)
    for _ in range(40):
        optimizer.apply_gradients([(tf.ones(()), weight)])
    try:
        model.predict_on_batch(y)
    except ValueError:
        ours = os.path.dirname(sys.modules["memwatch"].__file__) + os.sep
        print("in the traceback:", ours in traceback.format_exc())
    retrace()
    kept = []
    keep = lambda batch, logs: kept.append(bytearray(1 << 14))
    keeper = keras.callbacks.LambdaCallback(on_train_batch_begin=keep)
    model.fit(x, y, batch_size=2, callbacks=[keeper], verbose=0)
"""


@pytest.fixture(scope="module")
def watched(shared_project):
    shared_project.write("job.py", SCRIPT)
    done, result = shared_project.watch("--record", "job.jsonl", "job.py")
    (journal,) = read_recording(shared_project.folder / "job.jsonl")

    def loop(what, text):
        description = f"{what} at job.py:{shared_project.line_of('job.py', text)}"
        (found,) = (one for one in journal.loops.values() if one.started.description == description)
        return judge_loop(journal, found, journal.started.tolerance)

    return done, result, loop


def test_a_retracing_function_is_the_jobs_leak(watched, shared_project):
    done, result, _ = watched
    line = shared_project.line_of("job.py", "step // 8")
    assert (done.returncode, result["verdict"]) == (0, "leak")
    assert result["job"]["loop"] == f"calls of a tf.function at job.py:{line}"
    assert result["diagnosis"]["sites"][0]["line"] == line
    assert result["diagnosis"]["leaks"][0]["known"]["name"] == "Retracing"


def test_loading_the_data_is_shown_and_is_no_leak(watched):
    done, result, _ = watched
    assert " per second (" not in done.stderr
    loading = next(phase for phase in result["phases"] if phase["verdict"])
    assert loading["name"].startswith("loading: seconds") and loading["verdict"] == "bounded"


def test_it_starts_no_device_keeps_no_tensor_and_shows_in_no_traceback(watched):
    assert watched[0].stdout == "started: False\nin the traceback: False\nkept alive: False\n"


@pytest.mark.parametrize(
    ("what", "text"),
    [
        ("batches of fit", "verbose=0)"),
        ("batches of evaluate", "evaluate"),
        ("batches of predict", "np.tile"),
        ("calls of a model", "x[:1]"),
        ("steps of an optimizer", "apply_gradients"),
    ],
)
def test_each_kind_of_loop_is_found_and_is_no_leak(watched, what, text):
    result = watched[2](what, text)
    assert result.iterations >= 20
    assert result.verdict in ("clean", "bounded", "inconclusive")


def test_growth_in_each_batch_is_measured(watched):
    result = watched[2]("batches of fit", "[keeper]")
    assert result.bytes_per_iteration == pytest.approx(1 << 14, rel=0.1)
