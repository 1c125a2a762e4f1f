"""A container that reaches its cap so late in a run that the samples hardly show it."""

import pytest

PROGRAM = """
import collections, functools, itertools

def filling(limit, leak=0, at_first=0):
    recent, kept = collections.deque(maxlen=limit), []
    def step():
        for _ in range(1 if recent else 1 + at_first):
            recent.append(bytes(20_000))
        if leak:
            kept.append(bytes(leak))
    return step

last_epoch, last_tenth, last_fifth = filling(347), filling(322), filling(285)
beside_a_leak = filling(340, leak=10_000)
full_long_ago = filling(340, leak=20_000, at_first=340)

features, rows = functools.lru_cache(maxsize=345)(lambda row: bytes(20_000)), itertools.count()
def cached():
    features(next(rows))
"""
CAPPED = {"last_epoch": 347, "last_tenth": 322, "last_fifth": 285, "cached": 345}
LEAKING = {"beside_a_leak": 10_000, "full_long_ago": 20_000}


@pytest.fixture(scope="module")
def results(shared_project):
    shared_project.write("p.py", PROGRAM)
    names = [*CAPPED, *LEAKING]
    flags = ("--epochs", 70, "--iterations", 5, "--no-explain")
    done = shared_project.run(*(f"p.py:{name}" for name in names), *flags)
    return dict(zip(names, done.saved["results"], strict=True))


@pytest.mark.parametrize(("name", "limit"), CAPPED.items())
def test_it_is_bounded_at_its_size(results, name, limit):
    result = results[name]
    assert result["verdict"] == "bounded", result["summary"]
    assert result["bounded_bytes"] == pytest.approx(20_000 * limit, rel=0.05)
    assert f"{limit} of {limit} items) reached about" in result["summary"]


@pytest.mark.parametrize(("name", "rate"), LEAKING.items())
def test_a_leak_beside_it_keeps_its_own_rate(results, name, rate):
    assert results[name]["verdict"] == "leak"
    assert results[name]["bytes_per_iteration"] == pytest.approx(rate, rel=0.15)
