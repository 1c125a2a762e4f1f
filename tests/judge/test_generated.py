"""A quick part of benchmarks/generated.py, and what the fit must do whatever the shape."""

import math
import runpy
from collections import Counter

import made
import numpy as np
import pytest

from memwatch.judge.verdict import judge
from memwatch.model import GARBAGE, Cap


@pytest.mark.parametrize("source", ["watch", "diagnose"])
def test_generated_curves_get_their_true_verdict(repository, source):
    shapes = runpy.run_path(str(repository / "benchmarks" / "shapes.py"))
    found = Counter(
        shapes["outcome"](result, curve.rate)
        for extras in (0, 1)
        for curve, result in shapes["judged"](source, extras, 0, 40)
    )
    assert found["false alarm"] + found["miss"] <= 1 and found["right"] >= 72, found


def verdict_on(heap):
    return judge("made", made.samples(heap=heap), made.EXACT)


@pytest.mark.parametrize("period", [700, 3100, 9000])
def test_a_leak_far_smaller_than_a_sawtooth_is_found_at_its_rate(period):
    result = verdict_on(lambda i: 1e8 * (i % period) / period + 1000 * i)
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(1000, rel=0.25)
    assert result.interval[0] < 1000 < result.interval[1]


@pytest.mark.parametrize("at", [5000, 20_000, 36_000])
def test_one_release_does_not_hide_a_leak(at):
    result = verdict_on(lambda i: 1000 * i + 1e8 * (i < at))
    assert (result.verdict, result.bytes_per_iteration) == ("leak", pytest.approx(1000))


def test_the_fit_of_the_result_has_the_trend_apart_from_what_repeats():
    result = verdict_on(lambda i: 1e4 * (i % 5000) + 1000 * i)
    for point in result.fit:
        assert point.level == pytest.approx(made.BASE + 1000 * point.iteration, abs=3e6)
        assert point.repeating == pytest.approx(1e4 * (point.iteration % 5000), abs=3e6)


@pytest.mark.parametrize(
    ("number", "name"),
    [
        (54, "freed at exit + jump + spikes"),
        (155, "line + validation + temporary"),
        (375, "second leak + full cache + release"),
    ],
)
def test_one_fall_among_other_shapes_hides_no_leak(repository, number, name):
    shapes = runpy.run_path(str(repository / "benchmarks" / "shapes.py"))
    rng = np.random.default_rng([11, 2, number])
    curve = shapes["curve"](rng, shapes["watched_iterations"](rng), 2)
    assert curve.name == name
    assert shapes["outcome"](shapes["watched"](curve), curve.rate) == "right"


@pytest.mark.parametrize(
    "kind",
    [
        "line + sawtooth + load cycle",
        "line + slow release",
        "stairs + validation",
        "slower later",
        "paused",
    ],
)
def test_a_second_cycle_a_release_or_a_change_of_pace_hides_no_leak(repository, kind):
    shapes = runpy.run_path(str(repository / "benchmarks" / "shapes.py"))
    found = Counter(shapes["outcomes_of"](kind, 0, 20))
    assert not found["miss"] and found["right"] >= 18, found


def test_trials_of_different_sizes_are_seldom_called_a_leak(repository):
    outcomes_of = runpy.run_path(str(repository / "benchmarks" / "shapes.py"))["outcomes_of"]
    found = Counter([*outcomes_of("level + trials", 0, 20), *outcomes_of("cache + trials", 0, 20)])
    assert found["false alarm"] <= 2, found


@pytest.mark.parametrize("released_at", [16_000, 18_000, 20_000])
def test_a_fall_that_follows_slower_growth_is_no_flush(released_at):
    def heap(i):
        before, after = min(i, released_at), max(0, i - released_at)
        return 8000 * min(i, 8000) + 500 * before + 2000 * (after - before * (i > released_at))

    result = verdict_on(heap)
    assert (result.verdict, result.bytes_per_iteration) == ("leak", pytest.approx(2000, rel=0.1))


@pytest.mark.parametrize("last_step", [22_000, 30_000, 38_000])
def test_an_array_that_doubles_leaks_though_only_its_last_steps_pass_the_resolution(last_step):
    def heap(i):
        return 6 * 4096 * 2.0 ** math.floor(math.log2(max(i, 1) / last_step))

    assert verdict_on(heap).verdict == "leak"


def at_random(seed, requests, until=1.0):
    """One request in three keeps 100 KB, for that share of the run."""
    rng = np.random.default_rng(seed)
    is_kept = (rng.random(requests) < 1 / 3) & (np.arange(requests) < until * requests)
    heap, marks = np.append(0, 100_000 * is_kept.cumsum()), [0]
    while marks[-1] < requests:
        marks.append(min(requests, marks[-1] + math.ceil(marks[-1] * rng.uniform(0.04, 0.08) or 1)))
    return judge("made", made.samples(marks, heap=heap.item), made.EXACT, unit="request")


@pytest.mark.parametrize("requests", [150, 1500])
def test_growth_that_comes_at_random_is_a_leak_at_its_mean_rate(requests):
    results = [at_random(seed, requests) for seed in range(40)]
    assert sum(result.verdict == "leak" for result in results) >= 38
    assert sum(r.interval[0] < 100_000 / 3 < r.interval[1] for r in results) >= 36


@pytest.mark.parametrize("until", [0.4, 0.65])
def test_a_cache_that_has_filled_at_random_is_none(until):
    assert {at_random(seed, 400, until).verdict for seed in range(20)} == {"bounded"}


@pytest.mark.parametrize("at", [540, 600, 660, 720])
@pytest.mark.parametrize("size", [2100, 2900, 4000, 6000])
def test_one_small_table_that_is_resized_late_is_no_growth(at, size):
    samples = made.samples(made.even(12, 60), heap=lambda i: 1800 * (i > 60) + size * (i >= at))
    assert judge("made", samples, made.EXACT).verdict == "clean"


@pytest.mark.parametrize("seed", range(12))
def test_a_leak_that_is_counted_by_the_second_stays_one_when_the_machine_gets_less_busy(seed):
    rng = np.random.default_rng(seed)
    seconds = int(rng.integers(20, 40))
    speeds = rng.uniform(0.8, 1.2, seconds) * (1 + (np.arange(seconds) > 0.75 * seconds))
    heap = np.append(0, 1e6 * speeds.cumsum())
    samples = made.samples(made.even(seconds, 1), heap=heap.item)
    assert judge("made", samples, made.EXACT, unit="second").verdict == "leak"


@pytest.mark.parametrize("seed", range(30))
def test_young_and_old_garbage_that_was_weighed_is_no_leak_wherever_the_job_ends(seed):
    """Young garbage is collected about as often as samples come, and old garbage once."""
    rng = np.random.default_rng(seed)
    period, young, old = rng.uniform(0.55, 0.8), rng.uniform(2e7, 3e7), rng.uniform(3e6, 5e6)
    collected, seconds = rng.uniform(30, 34), int(rng.integers(26, 40))

    def heap(second):
        return young * (second / period % 1) + old * max(0, second - 10) * (second < collected)

    size, items = young + 12 * old, 1000  # as it is weighed at second 22
    cap = Cap("garbage", GARBAGE, items, 6 * items, 1.2 * old * items / size, size / items, False)
    samples = made.samples(made.even(seconds, 1), heap=heap)
    assert judge("made", samples, made.EXACT, unit="second", caps=[cap]).verdict != "leak"


@pytest.mark.parametrize(
    ("measured", "garbage"),
    [
        (
            "247 460 354 523 418 566 481 396 333 481 418 565 481 650 565 734 650 798 735 756 714 "
            "862 777 946 862 1010 946 1094 1031 1179 1115 1263 1200 1348 376 524 460 418",
            (16850, 101550, 2244, 2629),
        ),
        (
            "930 1435 1030 1537 1234 1132 930 1638 1234 2042 1537 2245 1739 2448 1942 2650 2245 "
            "3055 2650 2954 3662 3055 3865 3359 4168 3662 4371",
            (17696, 102396, 1679, 12578),
        ),
        (
            "247 397 354 481 397 566 481 608 502 439 376 523 439 587 502 671 587 756 671 819 756 "
            "883 757 883 820 968 904 1052 968 1116 1073 1200 1158 1285 355 503 440",
            (16850, 101550, 1250, 2629),
        ),
    ],
    ids=["teeth like steps", "teeth like a large flush", "a flush taken for a part of the teeth"],
)
def test_such_garbage_is_no_leak_in_real_jobs_either(measured, garbage):
    heap = [100_000 * int(size) for size in measured.split()]
    samples = made.samples(range(len(heap)), heap=heap.__getitem__)
    cap = Cap("garbage", GARBAGE, *garbage, weighed=False)
    assert judge("made", samples, made.EXACT, unit="second", caps=[cap]).exit_code == 0


@pytest.mark.parametrize("late", range(3, 8))
@pytest.mark.parametrize("factor", [4, 10])
def test_a_burst_in_the_last_samples_of_a_leak_does_not_set_its_rate(late, factor):
    bend = 4 * (32 - late)
    samples = made.samples(made.even(32, 4), heap=lambda i: 1e6 * (i + factor * max(0, i - bend)))
    result = judge("made", samples, made.EXACT)
    assert result.verdict == "leak"
    assert 0.9e6 < result.bytes_per_iteration < 1.25e6
    assert result.interval[1] > 2e6


@pytest.mark.parametrize("level_samples", range(4, 16))
def test_growth_that_stopped_near_the_end_is_no_leak(level_samples):
    full = 5 * (70 - level_samples)
    samples = made.samples(made.even(70, 5), heap=lambda i: 20_000 * min(i, full))
    assert judge("made", samples, made.EXACT).verdict != "leak"
