"""Real allocators, preloaded. mimalloc stands for a machine whose heap memwatch cannot count."""

import ctypes.util

import pytest

PROGRAM = """
import ctypes
import numpy as np
import tensorflow as tf

kept = []
x = tf.ones((8, 8))
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def clean():
    tf.add(x, x)

def native():
    ctypes.memset(libc.malloc(32_768), 1, 32_768)

def python():
    kept.append((len(kept), 0.5 * len(kept)))

def tensors():
    kept.append(tf.add(x, x))
"""
COUNTS = ("--epochs", 16, "--iterations", 300, "--no-explain")


@pytest.fixture
def preloaded(needed):
    return lambda library: {"LD_PRELOAD": needed(ctypes.util.find_library(library), library)}


def measure(project, *functions, **variables):
    project.write("p.py", PROGRAM)
    done = project.run(*(f"p.py:{function}" for function in functions), *COUNTS, **variables)
    return done.saved["environment"]["allocator"], *done.saved["results"]


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [("tcmalloc_minimal", "tcmalloc"), ("jemalloc",) * 2])
def test_a_preloaded_allocator_is_read_through_its_own_count(project, preloaded, library, name):
    allocator, clean, native = measure(project, "clean", "native", **preloaded(library))
    assert allocator == name
    assert clean["verdict"] == "clean"
    assert (native["verdict"], native["signal"]) == ("leak", "heap")
    assert native["bytes_per_iteration"] == pytest.approx(32_768, rel=0.02)


@pytest.mark.slow
def test_a_counter_that_cannot_see_is_not_trusted(project, preloaded):
    allocator, clean, native, python = measure(
        project, "clean", "native", "python", **preloaded("mimalloc")
    )
    assert allocator == "psutil"
    assert (native["verdict"], python["verdict"], python["signal"]) == (
        "leak",
        "leak",
        "python_heap",
    )
    assert clean["verdict"] == "clean"
    assert clean["detection_limit"] > 4096
    assert "no allocator count" in clean["notes"][0]


@pytest.mark.slow
def test_python_objects_are_counted_once_without_pymalloc(project):
    _, python = measure(project, "python", PYTHONMALLOC="malloc")
    assert python["verdict"] == "leak"
    assert 130 < python["bytes_per_iteration"] < 180


def test_device_memory_is_a_signal(project):
    _, clean, tensors = measure(project, "clean", "tensors", TF_CPU_ALLOCATOR_USE_BFC="true")
    assert clean["verdict"] == "clean"
    rates = {growth["signal"]: growth["per_iteration"] for growth in tensors["growth"]}
    assert tensors["verdict"] == "leak"
    assert rates["device"] == 8 * 8 * 4


@pytest.mark.slow
def test_large_objects_of_a_free_threaded_python_are_seen(project, python_of, own_cache):
    project.write("p.py", "kept = []\ndef step(): kept.append(b'x' * 100_000)")
    flags = ("--python", python_of("3.14t"), "--epochs", 16, "--iterations", 100, "--no-explain")
    done = project.run("p.py:step", *flags)
    assert done.saved["environment"]["allocator"] == "psutil"
    assert done.results["p.py:step"]["verdict"] == "leak"
    assert done.results["p.py:step"]["bytes_per_iteration"] == pytest.approx(100_000, rel=0.2)
