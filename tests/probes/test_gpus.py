"""No GPU is at hand, so nvidia-smi is a script that prints in its format."""

import os

import pytest

from memwatch.probes.gpus import free_gpu_memory, visible_cards

ALIKE = "GPU-aa11, NVIDIA A10, 100\nGPU-bb22, NVIDIA A10, 22000\nGPU-cc33, NVIDIA A10, 9000"


@pytest.fixture
def cards(project, monkeypatch):
    def install(listing, visible):
        project.write("bin/nvidia-smi", f"#!/bin/sh\necho '{listing}'\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            monkeypatch.delenv(name, raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return install


@pytest.mark.parametrize(
    ("visible", "count", "mebibytes"),
    [
        (None, 3, 100),
        ("1,2", 2, 9000),
        ("GPU-bb", 1, 22000),
        ("1,-1,0", 1, 22000),
        ("MIG-dd44", 1, None),
        ("", 0, None),
        ("7", 0, None),
    ],
)
def test_only_visible_cards_count(cards, visible, count, mebibytes):
    cards(ALIKE, visible)
    assert len(visible_cards()) == count
    assert free_gpu_memory() == (mebibytes and mebibytes << 20)


def test_among_unlike_cards_an_index_is_trusted_only_in_the_order_of_the_bus(cards, monkeypatch):
    cards("GPU-aa11, Tesla T4, 100\nGPU-bb22, NVIDIA A10, 22000", "1")
    assert free_gpu_memory() == 100 << 20
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert free_gpu_memory() == 22000 << 20


def test_workers_of_a_framework_take_turns_on_a_gpu(cards, monkeypatch):
    from memwatch.model.targets import Builtin, Snippet
    from memwatch.session import runner

    monkeypatch.setattr(runner, "available_cores", lambda: 8)
    monkeypatch.setattr(runner, "available_memory", lambda: 64 << 30)
    cards(ALIKE, "1")
    with runner.Runner() as ours:
        on_a_framework = [Builtin("basic.MathAdd"), Snippet("pass", "import jax")]
        assert ours._default_jobs(on_a_framework) == 1
        assert ours._default_jobs([Snippet("1", ""), Snippet("2", "")]) == 4
        cards(ALIKE, "")
        assert ours._default_jobs(on_a_framework) == 4
