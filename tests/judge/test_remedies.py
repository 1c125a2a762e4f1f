import random

import made
import pytest

from memwatch.explain.attribution import explains_most
from memwatch.judge.remedies import judge_remedy
from memwatch.judge.verdict import judge
from memwatch.model import Diagnosis


@pytest.mark.parametrize(("left", "outcome"), [(0, "stopped"), (5000, "no effect")])
def test_a_remedy_that_takes_the_device_signal_away_is_judged_on_the_heap(left, outcome):
    marks = made.even(10, 1000)
    leak = judge("step", made.samples(marks, device=lambda i: 5000 * i), made.EXACT)
    treated = made.Job()
    treated.loop("iteration", marks, lambda i: left * i)
    (loop,) = treated.journal.loops.values()
    assert (leak.signal, loop.series.last.device) == ("device", None)
    assert judge_remedy("onednn_off", "switch it off", leak, loop).outcome == outcome


@pytest.mark.parametrize("seed", range(20))
def test_noise_does_not_make_a_remedy_look_useless(seed):
    leak = judge("step", made.samples(made.even(50, 2000), heap=lambda i: 10**5 * i), made.EXACT)
    treated, noise = made.Job(), random.Random(seed)
    treated.loop("iteration", made.even(12, 360), lambda _: noise.randrange(10**8))
    (loop,) = treated.journal.loops.values()
    assert judge_remedy("empty_holder", "empty it", leak, loop).outcome != "no effect"


@pytest.mark.parametrize(("share", "expected"), [(0.0, False), (0.9, True), (None, True)])
def test_a_share_of_zero_explains_nothing(share, expected):
    assert explains_most(Diagnosis(explained_share=share)) is expected
