"""What an engine's workers, limits and daemons mean for a job's verdict."""

import pytest
from made import EXACT, PROCESS, Job
from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.judge.routes import growing_route
from memwatch.model import Diagnosis, Failure, Site
from memwatch.model.events import (
    LoopStarted,
    Noted,
    ProcessEnded,
    ProcessStarted,
    Routed,
    RouteGain,
    Sampled,
)
from memwatch.model.processes import ENGINE_TASKS, Identity
from memwatch.session.recording import read_recording

KB, MB = 1000, 1_000_000


@pytest.fixture
def job(tmp_path):
    return Job.with_a_level_first_process(tmp_path / "job.jsonl")


def worker(job, rate, *, unit="task", count=4000, seconds=100, logs=None, room=None, **identity):
    number = len(job.journal.children) + 1
    started = ProcessStarted(100 + number, "Dask worker", parent=100, process=number)
    job.add(started)
    job.add(LoopStarted(1, unit, ENGINE_TASKS if unit == "task" else unit, EXACT, process=number))
    job.add(replace(started, identity=Identity(name="alice", engine="Dask", **identity)))
    for mark in range(0, count + 1, count // 50):
        job.now = seconds * mark / count
        sample = replace(job.sample(rate * mark, mark), engine_logs=logs)
        job.add(Sampled(1, sample, room, process=number))
    return number


@pytest.mark.parametrize(
    ("rate", "seconds", "start_up_bytes", "verdict"),
    [
        (MB, 100, 0, "clean"),  # it is too young
        (MB, 1000, 0, "leak"),
        (MB, 1000, 900 * MB, "clean"),  # it is known to gain that much
        (50 * KB, 1000, 0, "clean"),  # the limit is days away
    ],
)
def test_a_daemon_decides_only_on_its_way_to_the_limit(job, rate, seconds, start_up_bytes, verdict):
    daemon = {"is_daemon": True, "start_up_bytes": start_up_bytes}
    worker(job, rate, unit="second", count=seconds, seconds=seconds, **daemon)
    result = job.result()
    assert result.verdict == verdict
    assert (result.processes[1].verdict == "leak") == (verdict == "leak")


def test_each_worker_has_its_own_limit_and_the_nearest_one_counts(job):
    for rate, room in ((50 * KB, 800 * MB), (25 * KB, 100 * MB)):
        worker(job, rate, room=room, limit=2 * PROCESS, limit_source="its own")
    result = job.result()
    assert (result.forecast.limit, result.forecast.source) == (2 * PROCESS, "its own")
    assert result.forecast.seconds == pytest.approx(100)
    job._rewrite()
    assert conclude(read_recording(job.path)[0], job.options) == result


def test_a_worker_that_is_restarted_at_its_limit_was_killed_and_still_leaks(job):
    number = worker(job, 50 * KB, seconds=10, limit=1.25 * PROCESS, limit_share=0.95)
    job.add(ProcessEnded(10, -15, process=number))
    job.now = 100
    result = job.result()
    assert (result.verdict, result.processes[1].ending) == ("leak", "killed")


@pytest.mark.parametrize(("tolerance", "verdict"), [("1MB", "leak"), ("3MB", "clean")])
def test_a_size_is_still_per_second_in_an_engines_worker(job, tolerance, verdict):
    worker(job, 50 * KB)  # 2 MB a second
    job.options = job.options.updated(tolerance=tolerance)
    assert job.result().verdict == verdict


@pytest.mark.parametrize(("count", "verdict"), [(4000, "clean"), (40_000, "leak")])
def test_the_error_of_weighing_logs_hides_no_leak_that_lasts(job, count, verdict):
    worker(job, 500, count=count, logs=8 * MB)
    job.options = job.options.updated(tolerance="0")
    assert job.result().verdict == verdict


@pytest.mark.parametrize(("own_gain", "verdict"), [(50 * KB, "leak"), (0, "inconclusive")])
def test_a_shared_worker_leaks_only_if_a_task_of_this_job_does(job, own_gain, verdict):
    number = worker(job, 50 * KB, is_shared=True)
    job.add(Routed(1, [RouteGain("featurize", 50, 50, own_gain)], process=number))
    assert job.result().verdict == verdict


@pytest.mark.parametrize(("function", "task"), [("resize", "tasks.resize"), ("size", "tasks.load")])
def test_the_function_of_the_line_outranks_the_readings_between_tasks(function, task):
    routes = [RouteGain("tasks.load", 50, 50, 2 * KB), RouteGain("tasks.resize", 50, 50, 0)]
    site = Site(file="tasks.py", line=3, bytes_per_iteration=KB, function=function)
    assert growing_route(routes, KB, Diagnosis(sites=[site])) == task


@pytest.mark.parametrize(("rate", "verdict"), [(0, "inconclusive"), (50 * KB, "leak")])
def test_work_that_was_not_seen_keeps_a_job_from_passing(job, rate, verdict):
    worker(job, rate)
    job.add(Noted("the workers on node-2 are not watched", is_unseen_work=True))
    job._rewrite()
    assert conclude(read_recording(job.path)[0], job.options).verdict == verdict


@pytest.mark.parametrize(
    ("exclude", "verdict"), [(("al*",), "clean"), (("main",), "leak"), (("*",), "inconclusive")]
)
def test_exclude(job, exclude, verdict):
    job.journal.started = replace(job.journal.started, exclude=exclude)
    worker(job, 50 * KB)
    assert job.result().verdict == verdict


@pytest.mark.parametrize("rate", [0, 50 * KB])
def test_the_summary_of_a_job_that_crashed_says_so(job, rate):
    worker(job, rate)
    result = job.result(139, Failure("crash", "stopped by SIGSEGV"))
    assert result.summary.startswith("the job crashed (stopped by SIGSEGV); until then: ")
