"""No GPU is at hand, so the statistics are written out as each framework documents them."""

import sys
from types import SimpleNamespace

import pytest

from memwatch.frameworks.registry import BY_MODULE


def current(count):
    return {"current": count, "peak": 10 * count}


@pytest.mark.parametrize(
    ("version", "pinned", "sizes"),
    [
        ("2.13.0+cu130", {"active_bytes": current(3), "allocated_bytes": current(8)}, (103, 2008)),
        # On these releases, the count of live pinned memory never falls.
        ("2.12.1", {"active_bytes": current(3), "allocated_bytes": current(8)}, (100, 2000)),
        ("2.7.0", {"allocated_bytes": current(3), "reserved_bytes": current(8)}, (100, 2000)),
    ],
)
def test_pytorch_counts_cards_and_pinned_memory_and_starts_no_unused_card(
    monkeypatch, version, pinned, sizes
):
    used = {"allocated_bytes": {"all": current(100)}, "reserved_bytes": {"all": current(2000)}}
    waited = []
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        device_count=lambda: 2,
        memory_stats_as_nested_dict=[{}, used].__getitem__,
        host_memory_stats_as_nested_dict=lambda: pinned,
        synchronize=waited.append,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=version))
    torch = BY_MODULE["torch"]
    torch.synchronize()
    assert (torch.device_bytes(), torch.reserved_device_bytes(), waited) == (*sizes, [1])
    cuda.is_initialized = lambda: False
    assert (torch.device_bytes(), torch.reserved_device_bytes()) == (None, None)


def test_jax_counts_the_devices_that_keep_statistics(monkeypatch):
    def client(statistics):
        device = SimpleNamespace(memory_stats=lambda: statistics)
        return SimpleNamespace(local_devices=lambda: [device, device])

    backends = {"cpu": client(None), "cuda": client({"bytes_in_use": 5, "pool_bytes": 64})}
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", SimpleNamespace(_backends=backends))
    jax = BY_MODULE["jax"]
    assert (jax.device_bytes(), jax.reserved_device_bytes()) == (10, 128)
