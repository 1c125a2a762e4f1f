"""TensorFlow's CPU pool, as it was measured while BERT trained without a leak."""

import json
from pathlib import Path

import made
import pytest

from memwatch.judge.signals import find_trends
from memwatch.judge.verdict import judge

SOAKS = json.loads((Path(__file__).parent.parent / "samples" / "bert-pool.json").read_text())
NO_LEAK = ("clean", "bounded", "inconclusive")


def samples_of(steps, device):
    used = dict(zip(steps, device, strict=True))
    return made.samples([0, *steps], device=lambda step: used.get(step, 0) - made.BASE)


def verdict_on(steps, device):
    return judge("made", samples_of(steps, device), made.EXACT, unit="step")


@pytest.mark.parametrize("soak", SOAKS)
def test_a_wandering_pool_is_no_leak_wherever_the_run_ends(soak):
    for length in range(6, len(soak["steps"]) + 1):
        assert verdict_on(soak["steps"][:length], soak["device"][:length]).verdict in NO_LEAK


@pytest.mark.parametrize("soak", SOAKS)
def test_it_passes_with_its_limit_stated(soak):
    result = verdict_on(soak["steps"], soak["device"])
    assert result.verdict in ("clean", "bounded")
    assert any(note.startswith("in device memory, growth below") for note in result.notes)


@pytest.mark.parametrize("soak", SOAKS)
def test_a_leak_on_top_of_it_at_twice_its_limit_is_found(soak):
    steps = soak["steps"]
    rate = 2 * find_trends(samples_of(steps, soak["device"]), made.EXACT)["device"].limit
    leaking = [used + rate * step for step, used in zip(steps, soak["device"], strict=True)]
    result = verdict_on(steps, leaking)
    assert (result.verdict, result.signal) == ("leak", "device")


def test_a_large_pool_that_never_falls_hides_no_small_leak():
    steps = range(1, 41)
    assert verdict_on(steps, [(8 << 30) + 1024 * step for step in steps]).verdict == "leak"


def rounded_up(size, step):
    """As the pool does: every other tensor gets a whole chunk, whose size is a power of two."""
    return 1 << (size - 1).bit_length() if step % 2 else size


def test_a_tensor_that_is_replaced_by_a_larger_one_leaks_at_its_own_rate():
    def regions(step):
        return 2 << (100_000 * step).bit_length()

    def used(step):
        return rounded_up(100_000 * step, step // 7) - made.BASE

    samples = made.samples(made.even(60, 7), heap=regions, device=used)
    result = judge("made", samples, made.EXACT)
    assert (result.verdict, result.signal) == ("leak", "device")
    assert result.bytes_per_iteration == pytest.approx(100_000, rel=0.01)


def test_such_a_tensor_is_no_leak_once_it_has_stopped_growing():
    steps = range(1, 101)
    used = [rounded_up(100_000 * min(step, 70), step) for step in steps]
    assert verdict_on(steps, used).verdict in NO_LEAK
