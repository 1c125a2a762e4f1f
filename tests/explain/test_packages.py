"""Naming the package whose extension leaks, with a real extension in a folder on PYTHONPATH."""

import os
import shutil
import subprocess
import sysconfig

import pytest

EXTENSION = """
#include <Python.h>
static PyObject *lose(PyObject *self, PyObject *unused) {
    void *volatile block = malloc(500);
    Py_RETURN_NONE;
}
static PyObject *keep(PyObject *self, PyObject *value) { Py_INCREF(value); Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"lose", lose, METH_NOARGS}, {"keep", keep, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "codec._native", NULL, -1, methods};
PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"""
WRAPPER = """
from codec._native import keep, lose

seen = []

def decode():
    lose()

def remember():
    seen.append(bytes(300))
"""
STEPS = """
import ctypes
import types

import codec
import mine
import numpy

tools = types.SimpleNamespace(decode=codec.lose)

def through_python():
    codec.decode()

def directly(tools=tools):
    tools.decode()

def given_an_array():
    array = numpy.zeros(50)
    codec.keep(array)

def through_ctypes():
    array = numpy.zeros(50)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))

def held():
    codec.remember()

def own_code():
    mine.work()
"""
NAMES = ("through_python", "directly", "given_an_array", "through_ctypes", "held", "own_code")


@pytest.fixture(scope="module")
def done(shared_project, needed):
    write, library = shared_project.write, shared_project.folder / "libs"
    write("libs/codec/__init__.py", WRAPPER)
    compiler = [needed(shutil.which("cc"), "cc"), "-shared", "-fPIC", "-xc", "-"]
    flags = ["-I", sysconfig.get_path("include"), "-o", library / "codec" / "_native.so"]
    subprocess.run([*compiler, *flags], input=EXTENSION, text=True, check=True)
    write("libs/fast_codec-1.2.dist-info/METADATA", "Name: fast-codec\nVersion: 1.2\n")
    write("libs/fast_codec-1.2.dist-info/RECORD", "codec/__init__.py,,\ncodec/_native.so,,\n")
    write("libs/mine.py", "kept = []\n\ndef work():\n    kept.append(bytes(300))\n")
    write("steps.py", STEPS)
    path = os.pathsep.join(filter(None, [str(library), os.environ.get("PYTHONPATH")]))
    targets = [f"steps.py:{name}" for name in NAMES]
    counts = ("--epochs", "12", "--iterations", "500", "--save-baseline", "baseline.json")
    return shared_project.run(*targets, *counts, "--explain", PYTHONPATH=path)


def first_leak(done, name):
    return done.results[f"steps.py:{name}"]["diagnosis"]["leaks"][0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["through_python", "directly", "given_an_array"])
def test_the_package_is_named_with_the_next_steps(done, name):
    leak = first_leak(done, name)
    assert leak["package"] == {"name": "fast-codec", "version": "1.2"}
    assert leak["sites"][0]["file"] == "steps.py"
    assert leak["sites"][0]["source"] in leak["bug_report"]
    assert f"memwatch bisect steps.py:{name} --package fast-codec" in done.stdout
    assert leak["bug_report"] in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["through_ctypes", "held", "own_code"])
def test_no_package_is_blamed_without_evidence(done, name):
    assert first_leak(done, name)["package"] is None


@pytest.mark.slow
def test_only_the_files_of_a_distribution_are_library_code(done):
    assert first_leak(done, "held")["sites"][0]["file"] == "steps.py"
    assert first_leak(done, "own_code")["sites"][0]["file"] == "libs/mine.py"


@pytest.mark.slow
def test_fingerprints_are_those_that_release_0_1_saved(done):
    found = {name: first_leak(done, name)["fingerprint"] for name in ("through_python", "held")}
    assert found == {"through_python": "unheld:02b103b60d", "held": "held:1bb2cb8255"}
