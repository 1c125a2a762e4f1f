import math
import random

import made
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from memwatch.judge.resident import with_rss_parts
from memwatch.judge.verdict import judge
from memwatch.model import Cap, Instrument

rates = st.floats(1, 1e6)
seeds = st.integers(0, 10_000)
sizes = st.integers(1 << 20, 1 << 30)


def verdict_on(marks=None, *, instrument=made.EXACT, tolerance=0.0, caps=(), **signals):
    samples = made.samples(marks, **signals)
    return judge("made", samples, instrument, tolerance=tolerance, caps=caps)


@given(rates)
def test_a_line_is_a_leak_at_its_rate(rate):
    result = verdict_on(heap=lambda i: rate * i)
    assert (result.verdict, result.signal) == ("leak", "heap")
    assert result.bytes_per_iteration == pytest.approx(rate, rel=0.001)
    assert result.bytes_per_hour == pytest.approx(rate * 10_000 * 3600, rel=0.001)
    assert result.linear_over > 0.7 * result.iterations


@given(sizes, st.integers(2, 28_000))
def test_one_step_is_bounded_at_its_size(size, at):
    result = verdict_on(heap=lambda i: size * (i >= at))
    assert (result.verdict, result.bounded_bytes) == ("bounded", size)


@given(st.floats(1000, 1e5), st.integers(500, 25_000))
def test_a_cache_that_fills_is_bounded(rate, entries):
    result = verdict_on(heap=lambda i: rate * min(i, entries))
    assert result.verdict == "bounded"
    assert result.bounded_bytes == pytest.approx(rate * entries, rel=0.01)


@given(st.floats(10, 1e5), st.integers(10, 10_000))
def test_a_sawtooth_is_no_leak(rate, period):
    assert verdict_on(heap=lambda i: rate * (i % period)).verdict in ("clean", "bounded")


@given(st.integers(10_000, 10_000_000), st.integers(2, 6000))
def test_a_staircase_is_a_leak(size, period):
    result = verdict_on(heap=lambda i: size * (i // period))
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(size / period, rel=0.15)


@given(st.floats(8, 1e4), st.sampled_from([1.125, 1.5, 2]), st.floats(0, 1))
def test_an_array_that_is_resized_is_a_leak(rate, factor, phase):
    def capacity(i):
        return rate * factor ** (math.ceil(math.log(i + 1, factor) - phase) + phase)

    result = verdict_on(heap=capacity)
    assert result.verdict == "leak"
    assert 0.85 * rate < result.bytes_per_iteration < 1.5 * rate


@given(seeds, st.floats(100, 1e7))
def test_heavy_noise_is_no_leak(seed, spread):
    noise = random.Random(seed)
    assert verdict_on(heap=lambda _: noise.gauss(0, spread)).verdict in ("clean", "bounded")


@given(seeds, st.floats(100, 1e7))
def test_a_leak_at_twice_the_stated_limit_is_found_under_the_same_noise(seed, spread):
    def with_rate(rate):
        noise = random.Random(seed)
        return verdict_on(heap=lambda i: rate * i + noise.uniform(0, spread))

    assert with_rate(2 * with_rate(0).detection_limit).verdict == "leak"


@given(seeds, st.sampled_from([-1e8, 1e8]))
@example(2092, 1e8)  # all three in the part that is judged
def test_outliers_change_neither_verdict_nor_rate(seed, size):
    marks = made.schedule()
    spikes = set(random.Random(seed).sample(marks[2:-3:3], 3))
    assert verdict_on(heap=lambda i: size * (i in spikes)).verdict == "clean"
    leak = verdict_on(heap=lambda i: 100 * i + size * (i in spikes))
    assert leak.verdict == "leak"
    assert leak.bytes_per_iteration == pytest.approx(100, rel=0.02)


@given(st.integers(2, 38_000))
def test_a_one_time_cost_is_left_out_of_the_rate(at):
    result = verdict_on(heap=lambda i: 100 * i + 50e6 * (i >= at))
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(100, rel=0.02)


def test_the_interval_covers_the_rate_under_noise_that_drifts():
    def covered(seed):
        noise, drift = random.Random(seed), [0.0]

        def heap(i):
            drift[0] = 0.6 * drift[0] + noise.gauss(0, 50_000)
            return 100 * i + drift[0]

        low, high = verdict_on(heap=heap).interval
        return low <= 100 <= high

    assert sum(map(covered, range(100))) >= 90


def test_the_interval_allows_for_blocks_that_take_more_than_they_asked_for():
    low, high = verdict_on(heap=lambda i: 105 * i).interval
    assert 95 < low < 100 < high


def test_growth_that_keeps_slowing_is_inconclusive_and_says_what_to_run():
    result = verdict_on(heap=lambda i: 1e6 * math.log(i + 1))
    assert result.verdict == "inconclusive"
    assert "--budget" in result.notes[-1]


def test_a_leak_that_starts_late_is_found_once_it_fills_half_the_run():
    assert verdict_on(heap=lambda i: 100 * max(0, i - 18_000)).verdict == "leak"
    assert verdict_on(heap=lambda i: 100 * max(0, i - 33_000)).verdict == "inconclusive"


def test_too_few_samples_are_inconclusive():
    assert verdict_on([0, 1, 2], heap=lambda i: 1e9 * i).summary.startswith("too short to judge")


def test_the_first_epoch_is_warm_up():
    assert verdict_on(made.even(10, 100), heap=lambda i: 1e8 * (i > 0)).verdict == "clean"


@pytest.mark.parametrize("signal", ["python_heap", "mapped", "child_memory", "device"])
def test_each_memory_signal_is_named(signal):
    result = verdict_on(**{signal: lambda i: 500 * i})
    assert (result.verdict, result.signal) == ("leak", signal)
    assert result.bytes_per_iteration == pytest.approx(500)


@pytest.mark.parametrize("signal", ["descriptors", "threads", "children"])
def test_a_count_is_named_before_the_memory_that_comes_with_it(signal):
    result = verdict_on(heap=lambda i: 40 * i, tolerance=100, **{signal: lambda i: i // 100})
    assert (result.verdict, result.signal) == ("leak", signal)
    rate = next(growth.per_iteration for growth in result.growth if growth.signal == signal)
    assert rate == pytest.approx(0.01, rel=0.01)


def test_growth_within_the_tolerance_passes_and_is_still_reported():
    result = verdict_on(heap=lambda i: 60 * i, tolerance=64)
    assert (result.verdict, round(result.bytes_per_iteration)) == ("clean", 60)
    assert "tolerance" in result.summary
    assert verdict_on(heap=lambda i: 70 * i, tolerance=64).verdict == "leak"


def test_a_tolerance_does_not_excuse_a_steep_late_rise():
    result = verdict_on(heap=lambda i: 1e4 * max(0, i - 35_000), tolerance=64)
    assert result.verdict == "inconclusive"


def test_a_few_long_epochs_show_a_leak_but_a_few_calls_do_not():
    assert verdict_on(made.even(3, 1000), heap=lambda i: 1000 * i).verdict == "leak"
    assert verdict_on(made.even(3, 1), heap=lambda i: 1e6 * i).verdict == "inconclusive"


def test_rss_alone_is_fragmentation_only_where_the_allocator_took_more():
    def rises(i):
        return 200e6 * min(1, i / 5000)

    fragmented = verdict_on(rss=rises, reserved=rises)
    assert fragmented.verdict == "fragmentation"
    assert "MALLOC_" in with_rss_parts(fragmented).notes[-1]
    assert verdict_on(rss=rises, reserved=lambda _: 0).verdict == "clean"


def test_a_coarse_counter_says_so_and_widens_the_limit():
    coarse = verdict_on(instrument=Instrument("psutil", 16 << 20))
    assert coarse.detection_limit > 1000 * verdict_on().detection_limit
    assert "no allocator count" in coarse.notes[0]


def test_a_cap_bounds_only_the_growth_that_it_accounts_for():
    caps = [Cap("m.replay", "deque", 40_000, 1_000_000, 1.0, 200.0, weighed=True)]
    capped = verdict_on(heap=lambda i: 200 * i, caps=caps)
    assert (capped.verdict, capped.bounded_bytes) == ("bounded", 200e6)
    beside = verdict_on(heap=lambda i: 232 * i, caps=caps)
    assert (beside.verdict, round(beside.bytes_per_iteration)) == ("leak", 32)
    with_files = verdict_on(heap=lambda i: 200 * i, descriptors=lambda i: i // 100, caps=caps)
    assert with_files.verdict == "leak"


@pytest.mark.parametrize("share", [0.8, 0.85, 0.9, 0.95])
def test_a_cap_that_fills_just_before_the_end_is_bounded(share):
    limit = round(share * verdict_on(heap=lambda i: 0).iterations)
    caps = [Cap("m.replay", "deque", 10, limit, 1.0, 2000.0, weighed=False)]
    assert verdict_on(heap=lambda i: 2000 * min(i, limit), caps=caps).verdict == "bounded"
    beside = verdict_on(heap=lambda i: 2000 * min(i, limit) + 4000 * i, caps=caps)
    assert beside.verdict == "leak"


@given(st.integers(2000, 16_000), st.floats(1.3, 2.2), st.floats(0.02, 1))
def test_a_full_cache_whose_table_is_resized_once_more_is_no_leak(entries, later, share):
    def heap(i):
        return 300 * min(i, entries) + share * 300 * entries * (i > later * entries)

    assert verdict_on(heap=heap).verdict in ("bounded", "inconclusive")


@pytest.mark.parametrize("flush", [110, 128, 150])
@pytest.mark.parametrize(("fills_at", "expected"), [(100, False), (10_000, True)])
def test_one_flush_beside_other_growth_is_a_leak_only_if_that_goes_on(flush, fills_at, expected):
    def heap(i):
        return 24_000 * (i % flush) + 9_000 * min(i, fills_at)

    result = judge("step", made.samples(made.even(10, 21), heap=heap), made.EXACT)
    assert (result.verdict == "leak") == expected
