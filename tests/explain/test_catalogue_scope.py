"""Which framework and which releases an entry applies to."""

import sys
from types import SimpleNamespace

import pytest

from memwatch.explain.allocations import Allocation
from memwatch.explain.catalogue import Catalogue
from memwatch.frameworks.registry import BY_MODULE


@pytest.mark.parametrize(
    ("version", "names"),
    [
        ("2.15.0.post1", ["EagerTensor"]),
        ("2.16.2", ["EagerConstant"]),
        ("2.17.0rc1", []),
        ("2.22.0", []),
        (None, []),
    ],
)
def test_a_fixed_leak_applies_only_to_its_releases(version, names):
    entries = BY_MODULE["tensorflow"].catalogue()
    assert [entry.name for entry in entries if entry.fixed_in and entry.affects(version)] == names


@pytest.mark.parametrize(
    ("file", "frame", "name"),
    [
        ("/lib/tensorflow/python/eager/execute.py", "llvm::Module", "XlaShapes"),
        ("/lib/jax/_src/compiler.py", "llvm::Module", "JitShapes"),
        ("/lib/jax/_src/numpy/ufuncs.py", "xla::PjRtCpuClient::Execute", None),
        ("/home/job.py", "llvm::Module", None),
    ],
)
def test_with_both_imported_xla_is_blamed_on_the_one_that_called(monkeypatch, file, frame, name):
    for module in ("tensorflow", "jax"):
        fake = SimpleNamespace(__file__=f"/lib/{module}/__init__.py")
        monkeypatch.setitem(sys.modules, module, fake)
    catalogue = Catalogue([*BY_MODULE["tensorflow"].catalogue(), *BY_MODULE["jax"].catalogue()])
    entry = catalogue.match(Allocation(100, 1, ((file, 1),), native=(frame,)))
    assert (entry and entry.name) == name
