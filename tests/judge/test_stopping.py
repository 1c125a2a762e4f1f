import random

import made

from memwatch.judge.stopping import StoppingRule


def is_met(iterations, elapsed, *, budget=20, expected=None, **signals):
    rule = StoppingRule(budget, 0, 8 << 30, expected)
    return rule.is_met(made.samples(made.schedule(iterations), **signals), made.EXACT, elapsed)


def test_a_flat_series_stops_early_but_not_after_only_a_few_slow_calls():
    assert is_met(10_000, 2)
    assert not is_met(10_000, 0.5)
    assert not is_met(30, 6)


def test_growth_runs_on_for_tens_of_thousands_of_iterations_and_more_on_a_larger_budget():
    assert not is_met(20_000, 2, heap=lambda i: 100 * i)
    assert is_met(45_000, 5, heap=lambda i: 100 * i)
    assert not is_met(45_000, 5, budget=60, heap=lambda i: 100 * i)


def test_noise_gets_more_time():
    noise = random.Random(1)
    assert not is_met(10_000, 2, heap=lambda _: noise.uniform(0, 1e6))


def test_a_creep_that_the_budget_could_prove_is_followed():
    assert not is_met(10_000, 2, heap=lambda i: 0.5 * i)
    assert not is_met(60, 11, heap=lambda i: 10 * i)


def test_an_expected_leak_stops_early_only_near_its_marked_rate():
    assert is_met(500, 2, expected=70_000, heap=lambda i: 73_000 * i)
    assert not is_met(500, 2, expected=30_000, heap=lambda i: 73_000 * i)


def test_a_fast_leak_stops_before_it_harms_the_machine():
    assert is_met(3000, 2, heap=lambda i: 1e6 * i, rss=lambda i: 1e6 * i)
    assert is_met(900, 1, descriptors=lambda i: i)
