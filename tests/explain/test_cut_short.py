"""Tracing that ends early, as it does in a job whose budget is spent, still names what it can."""

import sys

import pytest

DRIVER = """
    import tracemalloc
    import job
    from memwatch.explain.allocations import RoundsEnded
    from memwatch.explain.attribution import reported_causes
    from memwatch.explain.evidence import Evidence
    from memwatch.explain.loop import ExplainedLoop
    from memwatch.explain.python_pass import trace_python
    from memwatch.explain.user_code import UserCode

    traced_rounds = 0

    def advance(iterations, seconds):
        global traced_rounds
        traced_rounds += tracemalloc.is_tracing()
        if traced_rounds > 1:
            raise RoundsEnded("the budget is spent")
        for _ in range(iterations):
            job.step()
        return iterations

    advance(3, 1)
    loop = ExplainedLoop(job.step, advance, UserCode(job.step), stride=3)
    found = trace_python(loop, 100_000, 10_000)
    evidence = Evidence(signal="heap", heap_rate=100_000, catalogue=list(loop.objects.catalogue))
    evidence.python_allocations = found.allocations
    evidence.holders = found.holders
    cause, *_ = reported_causes(evidence)
    print(cause.lines.most_common(1)[0][0][1], cause.held.holder.expression)
"""
LIST = """
    kept = []
    def step():
        kept.append(bytearray(100_000))  # leaks
"""
RETRACING = """
    import itertools, tensorflow as tf
    numbers = itertools.count()
    kept = tf.function(lambda rate: tf.ones(3) * rate)
    def step():
        kept(float(next(numbers)))  # leaks
"""


@pytest.mark.parametrize(
    "job", [LIST, pytest.param(RETRACING, marks=pytest.mark.slow)], ids=["list", "retracing"]
)
def test_one_traced_round_gives_the_line_and_the_holder(project, job):
    project.write("job.py", job)
    project.write("driver.py", DRIVER)
    done = project.call(sys.executable, "driver.py")
    assert done.stdout.split() == [str(project.line_of("job.py", "leaks")), "job.kept"], done.stderr


@pytest.mark.parametrize(("measured", "rounds"), [(100_000, 2), (50_000, 3)])
def test_tracing_ends_once_a_round_shows_the_measured_growth(project, measured, rounds):
    driver = DRIVER.replace("traced_rounds > 1", "False").replace(
        "loop, 100_000", f"loop, {measured}"
    )
    project.write("job.py", LIST)
    project.write("driver.py", f"{driver}    print(traced_rounds)")
    done = project.call(sys.executable, "driver.py")
    assert done.stdout.split()[1:] == ["job.kept", str(rounds)], done.stderr
