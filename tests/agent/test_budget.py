import pytest

from memwatch.agent.job import budget
from memwatch.agent.job.loop import JobLoop


@pytest.mark.parametrize(("iterations", "is_spent"), [(290, False), (100, True)])
@pytest.mark.parametrize("share_of_a_core", [1, 0.1])
def test_tracing_is_charged_for_the_time_that_the_job_lost(
    manual_clock, monkeypatch, iterations, is_spent, share_of_a_core
):
    def waited():
        return manual_clock.processor_seconds() * (1 / share_of_a_core - 1)

    monkeypatch.setattr(budget, "seconds_waited_for_a_core", waited)
    loop, tracing = JobLoop(1, "call", ""), budget.TracingBudget(0.0)
    tracing.start(loop, pace=0.1)
    manual_clock.work(30 * share_of_a_core)
    manual_clock.sleep(waited())
    loop.count = iterations
    assert tracing.is_spent is is_spent
    tracing.stop()
    assert tracing.is_spent is is_spent
    manual_clock.sleep(3570)
    assert not tracing.is_spent, "a longer job has a larger budget"


def test_a_pass_over_seconds_ends_in_time_and_leaves_some_for_a_later_loop(
    manual_clock, monkeypatch
):
    monkeypatch.setattr(budget, "seconds_waited_for_a_core", lambda: 2 * manual_clock.now() / 3)
    tracing = budget.TracingBudget(0.0)
    tracing.start(JobLoop(1, "second", ""), pace=1)
    while not tracing.is_spent:
        manual_clock.work(0.1)
        manual_clock.sleep(0.2)
    assert manual_clock.now() < 9
    tracing.stop()
    assert not tracing.is_spent
