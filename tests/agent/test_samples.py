"""What the agent sends about a loop, on a clock that does not wait."""

import tracemalloc

import pytest

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.keras_pass import KerasLoops, KerasPass
from memwatch.agent.job.tracing_periods import TracingPeriods
from memwatch.model.events import Sampled
from memwatch.model.options import Options
from memwatch.probes.python_heap import PythonHeap


class Link(list):
    send = list.append

    def requests(self):
        return []

    def take_samples(self):
        taken, self[:] = [event for event in self if isinstance(event, Sampled)], []
        return taken


class Model:
    pass


def test_a_sample_is_marked_as_traced_if_any_part_of_it_was():
    periods = TracingPeriods()
    assert periods.mark_since(0) is None
    periods.set_running(True)
    periods.set_running(True)
    assert periods.mark_since(0) == periods.mark_since(1) == 1
    periods.set_running(False)
    assert periods.mark_since(0) == periods.mark_since(1) == 1
    assert periods.mark_since(2) == 2


def test_pythons_heap_goes_on_under_tracemalloc():
    heap = PythonHeap()
    before = heap.read()
    tracemalloc.start()
    try:
        at_first = heap.read()
        kept = [(number, 0.5, None) for number in range(50_000)]
        later = heap.read()
    finally:
        tracemalloc.stop()
    assert at_first.live == pytest.approx(before.live, abs=50_000)
    assert later.live - before.live == pytest.approx(heap.read().live - before.live, rel=0.5)
    assert len(kept) * 64 < later.live - before.live


@pytest.mark.parametrize("steps", [10, None])
def test_samples_say_how_much_of_a_fits_first_epoch_is_left(manual_clock, steps):
    link, model = Link(), Model()
    loops = KerasLoops(Agent(link, Options()), "fit", "")

    def shares_of_epoch(fit, number):
        fit.epoch_begins(number)
        for _ in range(10):
            manual_clock.work(60)
            fit.batch_begins()
        shares = [event.first_epoch_left for event in link.take_samples()]
        fit.epoch_ends()
        assert [event.first_epoch_left for event in link.take_samples()] == [None]
        return shares

    fit = KerasPass(loops, model)
    fit.begin(2, steps)
    expected = [1, *(1 - done / 10 for done in range(10))] if steps else [0] * 11
    assert shares_of_epoch(fit, 0) == pytest.approx(expected)
    assert set(shares_of_epoch(fit, 1)) == {None}
    fit.end(finished=True)
    again = KerasPass(loops, model)
    again.begin(1, steps)
    assert set(shares_of_epoch(again, 0)) == {None}
