"""Each built-in scenario does its real work."""

import numpy as np
import pytest

from memwatch.agent.builtin import builtin_scenarios, suite_names

CONVOLVED = np.full((10, 30, 30, 32), 27.0)
VALUES = {
    "basic.Placeholder": [10, 512, 512, 3],
    "basic.Constant": 3112,
    "basic.Constant2x3": np.arange(1000).reshape(10, 100),
    "basic.ConstantString": [
        "The job starts at noon.",
        "It grows all night.",
        "By morning it is gone.",
    ],
    "basic.Variable": np.arange(256 * 256 * 3).reshape(1, 256, 256, 3),
    "basic.VariableRead": 5.0,
    "basic.VariableAssign": 100.0,
    "basic.MathAdd": 5.0,
    "basic.Conv2DWithTensor": CONVOLVED,
    "basic.Conv2DWithVariable": CONVOLVED,
    "basic.Gradient": 6.0,
    "basic.Dataset": [(2, 32, 32, 3)] * 8,
    "keras.InputLayer": (None, 254, 254, 32),
    "func.ConcreteFunction": np.full((8, 64, 64, 3), 2.0),
}
RANDOM_WEIGHTS = ["keras.Conv2DLayer", "keras.Prediction", "keras.SimpleRNN"]


def first_result(name):
    with builtin_scenarios()[name].prepared() as step:
        return step()


def test_every_scenario_of_the_suite_is_checked_here():
    assert sorted(suite_names()) == sorted([*VALUES, *RANDOM_WEIGHTS])


@pytest.mark.parametrize("name", VALUES)
def test_the_result_is_right(name):
    assert np.array_equal(first_result(name), VALUES[name])


def test_conv2d_layer_applies_relu():
    images = first_result("keras.Conv2DLayer")
    assert images.shape == (4, 510, 510, 2)
    assert images.min() >= 0


def test_prediction_gives_equal_rows_for_equal_images():
    rows = first_result("keras.Prediction")
    assert rows.shape == (32, 10)
    assert np.abs(rows).max() > 0
    assert np.allclose(rows, rows[0], atol=1e-3)


def test_simple_rnn_ends_in_its_state():
    sequences, state = first_result("keras.SimpleRNN")
    assert sequences.shape == (6, 10, 4)
    assert np.array_equal(sequences[:, -1], state)
