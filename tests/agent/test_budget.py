from types import SimpleNamespace

import pytest

from memwatch.agent.job import budget
from memwatch.agent.job.loop import JobLoop


@pytest.mark.parametrize(("iterations", "is_spent"), [(290, False), (100, True)])
def test_tracing_is_charged_for_the_time_that_the_job_lost(monkeypatch, iterations, is_spent):
    clock = SimpleNamespace(monotonic=lambda: 0.0, process_time=lambda: 0.0)
    monkeypatch.setattr(budget, "time", clock)
    loop, tracing = JobLoop(1, "call", ""), budget.TracingBudget(0.0)
    tracing.start(loop, pace=0.1)
    clock.monotonic = clock.process_time = lambda: 30.0
    loop.count = iterations
    assert tracing.is_spent is is_spent
    tracing.stop()
    assert tracing.is_spent is is_spent
    clock.monotonic = lambda: 3600.0
    assert not tracing.is_spent, "a longer job has a larger budget"
