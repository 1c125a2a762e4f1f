"""Ways in which the agent once harmed a job, or lost sight of it."""

import os
import sys
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import memwatch
from memwatch.agent import sampling
from memwatch.frameworks import registry

COPY = """
    import signal, time, psutil
    from memwatch.agent.job.process_copy import ProcessCopy
    from memwatch.explain.allocations import TracerUnavailable

    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # as on the agent's thread
    copy = ProcessCopy(lambda: time.sleep(60), None, keeps_tracing=False)
    (child,) = psutil.Process().children()
    child.terminate()
    try:
        while True:
            copy.check()
    except TracerUnavailable as reason:
        print(reason, child.is_running())
"""
FINALIZER = """
    import gc, sys
    from memwatch.agent.job import line_tracing

    class Cycle:
        def __del__(self):
            line_tracing.tracer = None
            self.reused = [self.__del__ for _ in range(9)]  # these take the place of a freed method

    def work():
        pass

    for threshold in range(1, 40):
        line_tracing.tracer = lambda *event: None
        line_tracing.lend()
        gc.collect()
        cycle = Cycle()
        cycle.me, cycle = cycle, None
        gc.set_threshold(threshold)
        kept = []
        while line_tracing.tracer:
            work()
            kept.append([])
        work()
        assert sys.gettrace() is None
    print("finished")
"""


def test_the_copy_of_the_process_ends_on_sigterm(project):
    done = project.call(sys.executable, project.write("job.py", COPY))
    assert done.stdout == "the copy of the process ended without an answer False\n", done.stderr


def test_a_finalizer_may_run_as_line_tracing_ends(project):
    done = project.call(sys.executable, "-X", "dev", project.write("job.py", FINALIZER))
    assert done.stdout == "finished\n", done.stderr


def watch_a_leak(clock):
    kept = []
    with memwatch.watch(explain=False, tolerance="1KB") as job:
        for _ in range(200):
            kept.append(bytes(100_000))
            clock.sleep(0.5)
            job.step()
    return job.result


@pytest.fixture
def cuda(monkeypatch):
    """PyTorch on a card, of which memwatch reads only these functions."""
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        device_count=lambda: 1,
        memory_stats_as_nested_dict=lambda index: {"reserved_bytes": {"current": 1}},
        waits=[],
    )
    cuda.synchronize = cuda.waits.append
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__="2.6.0"))
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setattr("memwatch.agent.job.agent.Agent._start_explainer", lambda *_: None)
    return cuda


def test_a_job_gets_no_wait_for_a_whole_card(manual_clock, cuda):
    assert watch_a_leak(manual_clock).samples[-1].device_reserved
    assert cuda.waits == []


def test_a_probe_that_raises_loses_only_its_own_signal(manual_clock, cuda):
    as_under_rmm = RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")
    cuda.memory_stats_as_nested_dict = Mock(side_effect=as_under_rmm)
    result = watch_a_leak(manual_clock)
    assert (result.verdict, result.samples[-1].device) == ("leak", None)
    (note,) = [note for note in result.notes if "could not be read" in note]
    assert note.startswith("device memory") and "getDeviceStats" in note


@pytest.fixture
def pending_array(monkeypatch):
    """JAX with a computation that never finishes."""
    array = SimpleNamespace(is_deleted=lambda: False, looks=[])
    array.is_ready = lambda: array.looks.append(1)
    client = SimpleNamespace(live_arrays=lambda: [array])
    bridge = SimpleNamespace(_backends={"cpu": client})
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    monkeypatch.setattr(sampling, "_not_worth_a_wait", [])
    return array


def test_a_result_that_does_not_come_is_waited_for_only_once(manual_clock, pending_array):
    for _ in range(3):
        sampling.wait_for_results()
    assert manual_clock.now() == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_fork_leaves_the_runtime_that_it_inherited_alone(manual_clock, pending_array):
    if not (child := os.fork()):
        try:
            sampling.wait_for_results()
            os._exit(bool(pending_array.looks))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert registry.BY_MODULE["jax"] in registry.usable()


def test_a_jobs_own_snapshot_has_none_of_memwatchs_allocations(project):
    tracemalloc.start()
    try:
        with memwatch.watch(explain=False) as job:
            mine = bytes(12_345)
            job.step()
            traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
    files = {trace.traceback[0].filename for trace in traces}
    assert [file for file in files if file.startswith(project.package)] == []
    assert any(trace.size == sys.getsizeof(mine) for trace in traces)
