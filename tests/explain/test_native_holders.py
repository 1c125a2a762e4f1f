"""Memory in TensorFlow's pools and pipelines, which no Python allocation shows."""

import sys

import pytest

pytestmark = pytest.mark.slow

CASES = ("replaced_tensor", "cache_in_memory", "window_by_rare_key")
PROGRAM = """
import tensorflow as tf
queue = tf.queue.FIFOQueue(10**6, [tf.float32])
filled = iter(tf.data.Dataset.range(100_000).map(lambda i: tf.fill([128], i)).cache().batch(8))
kept = []

def enqueue():
    queue.enqueue(tf.ones([100_000]) * 2)

def beside_a_cache():
    next(filled)
    kept.append(bytes(20_000))
"""


@pytest.fixture(scope="module")
def results(shared_project, repository):
    shared_project.write("p.py", PROGRAM)
    targets = [f"{repository}/benchmarks/corpus/cases/{name}.py:step" for name in CASES]
    targets += ["p.py:enqueue", "p.py:beside_a_cache"]
    done = shared_project.run(*targets, "--epochs", 70, "--iterations", 5)
    return dict(zip([*CASES, "enqueue", "beside_a_cache"], done.saved["results"], strict=True))


def test_a_replaced_tensor_has_its_own_rate_and_is_its_own_holder(results):
    result = results["replaced_tensor"]
    assert result["bytes_per_iteration"] == pytest.approx(102_400, rel=0.02)
    assert result["diagnosis"]["retained_by"][-1] == "rows"


def test_a_dataset_cache_is_bounded_by_its_cardinality(results):
    result = results["cache_in_memory"]
    limits = [cap["limit"] for cap in result["caps"]]
    assert (result["verdict"], limits) == ("bounded", [2_000_000]), result["summary"]


def test_a_leak_beside_such_a_cache_is_still_a_leak(results):
    result = results["beside_a_cache"]
    assert result["verdict"] == "leak"
    assert result["bytes_per_iteration"] == pytest.approx(20_000, rel=0.15)


def test_the_stage_of_a_pipeline_is_named(results):
    leak = results["window_by_rare_key"]["diagnosis"]["leaks"][0]
    assert leak["holder"]["path"][-1] == "batches"
    assert "group_by_window" in leak["grows"][0]["what"]


def test_the_regions_that_a_pool_takes_are_not_traced_as_the_leak(results):
    assert results["enqueue"]["diagnosis"]["explained_share"] == pytest.approx(1, abs=0.2)
    assert results["enqueue"]["diagnosis"]["missing"] == []  # which would say that it saw too much


READ_AHEAD = """
import time
import tensorflow as tf
from memwatch.frameworks.tensorflow_support.pipelines import DataPipeline

made = tf.Variable(0)
source = tf.data.Dataset.range(100_000).map(lambda i: made.assign_add(1))
batches = iter(source.cache().batch(8))

def advance():
    next(batches)
    return 1

def live():
    time.sleep(0.2)  # a busy machine leaves a pipeline this time to read ahead
    return 1000 * int(made) * ("_iterator_resource" in vars(batches))

print(DataPipeline(batches).filling_cache("batches", advance, 1, live).bytes_per_item)
"""


def test_elements_that_a_pipeline_reads_ahead_do_not_add_to_the_size_of_one(project):
    done = project.call(sys.executable, "-c", READ_AHEAD)
    assert done.stdout.strip() == "1000.0", done.stderr
