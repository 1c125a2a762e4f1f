"""MemoryMonitor as a Python program uses it. Each program gets a fresh interpreter."""

import sys

import pytest

import memwatch


def output_of(project, program):
    done = project.call(sys.executable, project.write("main.py", program))
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_execute_calls_the_step_exactly_and_records_each_epoch(project):
    assert output_of(
        project,
        """
        import memwatch
        monitor = memwatch.MemoryMonitor()
        monitor.warm_up()
        import tensorflow as tf
        kept = []
        result = monitor.execute(10, 200, lambda: kept.append(tf.ones(100)))
        last, before = result.samples[-1], result.samples[-2]
        print(result.verdict, len(kept), result.iterations, len(result.samples))
        print(last.rss_delta == last.rss - before.rss, last.children, last.functions is not None)
        print(last.descriptors > 2, last.threads > 1, last.seconds > before.seconds)
        print(monitor.execute(10, 200, lambda: tf.ones(100)).verdict)
        """,
    ) == ["leak", "2000", "2000", "11", "True", "0", "True", "True", "True", "True", "clean"]


def test_the_loop_adds_no_growth_of_its_own(project):
    fixed, gain, open_ended, frozen = output_of(
        project,
        """
        import gc, memwatch
        monitor = memwatch.MemoryMonitor(budget=4)
        result = monitor.execute(600, 1, int)
        print(result.verdict, result.samples[-1].heap - result.samples[100].heap)
        print(monitor.execute(None, None, int).verdict, gc.get_freeze_count())
        """,
    )
    assert (fixed, open_ended, frozen) == ("clean", "clean", "0")
    assert int(gain) < 2000


def test_a_cap_is_seen_without_emptying_the_users_container(project):
    assert output_of(
        project,
        """
        import collections, memwatch
        replay = collections.deque(maxlen=10**6)
        result = memwatch.MemoryMonitor().execute(10, 500, lambda: replay.append(bytes(500)))
        print(result.verdict, len(replay), 5e8 < result.bounded_bytes < 6e8)
        """,
    ) == ["bounded", "5000", "True"]


def test_run_uses_workers_and_needs_no_main_guard(project):
    project.write("work.py", "import os\ndef step():\n    os.environ['TOUCHED'] = '1'\n")
    assert output_of(
        project,
        """
        import os, sys, memwatch
        run = memwatch.MemoryMonitor().run(["work:step"], epochs=5, iterations=10)
        print(run.results[0].verdict, run.exit_code)
        print("TOUCHED" in os.environ, "tensorflow" in sys.modules)
        """,
    ) == ["clean", "0", "False", "False"]


def test_what_the_step_raises_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        memwatch.MemoryMonitor().execute(5, 5, lambda: 1 / 0)


@pytest.mark.parametrize(
    ("epochs", "iterations", "step"),
    [(0, 5, int), (2, 5, int), (5, -1, int), (5.5, 1, int), (5, 5, 7)],
)
def test_bad_arguments_are_refused(epochs, iterations, step):
    with pytest.raises(memwatch.MemwatchError):
        memwatch.MemoryMonitor().execute(epochs, iterations, step)
