"""Runs that show too little: a few calls, a late rise, and a leak that noise hides."""

import random

import made
import pytest

from memwatch.judge.stopping import StoppingRule
from memwatch.judge.verdict import judge
from memwatch.model.options import Options
from memwatch.reports.wording import plain_text


def verdict_on(marks, tolerance=0, **signals):
    return judge("made", made.samples(marks, **signals), made.EXACT, tolerance=tolerance)


def under_noise():
    noise = random.Random(3)
    return {"heap": lambda i: 2e4 * i + noise.uniform(0, 1e8), "python_heap": lambda i: 64 * i}


@pytest.mark.parametrize("calls", [10, 20])
def test_a_few_level_calls_are_not_clean(calls):
    result = verdict_on(made.even(calls, 1))
    assert result.verdict == "inconclusive"
    assert "--budget" in result.notes[-1]


def test_a_few_calls_are_enough_for_a_tolerance_above_their_limit():
    assert verdict_on(made.even(20, 1), tolerance=100_000).verdict == "clean"


@pytest.mark.parametrize("epochs", [5, 12, 40, 200])
def test_growth_on_the_last_call_alone_is_not_clean(epochs):
    result = verdict_on(made.even(epochs, 10), heap=lambda i: 5e7 * (i == 10 * epochs))
    assert result.verdict == "inconclusive"


def test_a_rate_that_noise_may_hide_is_called_a_lower_bound():
    result = verdict_on(made.even(60, 10), **under_noise())
    assert (result.verdict, result.lower_bound) == ("leak", True)
    assert "at least 64 B per iteration" in plain_text(result)


def test_a_lower_bound_never_passes_a_tolerance():
    result = verdict_on(made.even(60, 10), tolerance=1024, **under_noise())
    assert (result.verdict, result.exit_code) == ("inconclusive", 4)


def test_a_job_whose_heap_is_noisy_states_that_limit_and_not_its_tolerance():
    samples = made.samples(made.even(60, 10), **under_noise())
    result = judge("made", samples, made.EXACT, tolerance=1024, unit="batch", is_share=True)
    assert result.detection_limit > 1e5
    assert result.summary.endswith("small Python objects alone grow by 64 B per batch")


def test_small_objects_in_a_quiet_heap_pass_it():
    small = dict.fromkeys(("heap", "python_heap"), lambda i: 64 * i)
    assert verdict_on(made.even(60, 10), tolerance=1024, **small).verdict == "clean"


def stretches(options, calls, elapsed, **signals):
    rule = StoppingRule(options.budget_seconds, 0, 8 << 30, longest=options.longest_seconds)
    return rule.stretches(made.samples(made.even(20, calls // 20), **signals), made.EXACT, elapsed)


def test_the_default_budget_stretches_for_a_slow_step_or_a_hidden_leak_up_to_two_minutes():
    assert stretches(Options(), 20, 21)
    assert stretches(Options(), 600, 21, **under_noise())
    assert stretches(Options(), 40, 21, heap=lambda i: 3000 * i)
    assert not stretches(Options(), 20, 120)
    assert not stretches(Options(), 80, 21)
    assert not stretches(Options(), 20, 21, heap=lambda i: 1e6 * i)


@pytest.mark.parametrize("full_at", range(1640, 1901, 65))
def test_it_stretches_until_growth_that_has_just_stopped_is_clearly_over(full_at):
    def heap(iteration):
        return 20_000 * min(iteration, full_at)

    assert stretches(Options(), 2000, 21, heap=heap)
    assert not stretches(Options(), 3000, 31, heap=heap)


def test_it_does_not_stretch_for_a_leak_that_has_paused_before():
    assert not stretches(Options(), 2000, 21, heap=lambda i: 1e6 * ((i + 10) // 300))


@pytest.mark.parametrize("options", [Options(budget=20), Options(preset="quick")])
def test_a_budget_that_was_given_does_not(options):
    assert not stretches(options, 20, options.budget_seconds)
