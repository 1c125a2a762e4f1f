import pytest

from memwatch.agent.job import budget
from memwatch.agent.job.loop import JobLoop


@pytest.mark.parametrize(("iterations", "is_spent"), [(290, False), (100, True)])
def test_tracing_is_charged_for_the_time_that_the_job_lost(manual_clock, iterations, is_spent):
    loop, tracing = JobLoop(1, "call", ""), budget.TracingBudget(0.0)
    tracing.start(loop, pace=0.1)
    manual_clock.work(30)
    loop.count = iterations
    assert tracing.is_spent is is_spent
    tracing.stop()
    assert tracing.is_spent is is_spent
    manual_clock.sleep(3570)
    assert not tracing.is_spent, "a longer job has a larger budget"
