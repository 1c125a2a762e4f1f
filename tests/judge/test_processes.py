"""What the results of a job's processes add up to."""

import pytest
from made import EXACT, Job
from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.judge.routes import growing_route
from memwatch.model import Diagnosis
from memwatch.model.events import (
    Explained,
    LoopStarted,
    ProcessEnded,
    ProcessStarted,
    Reaped,
    RouteGain,
    Sampled,
)
from memwatch.session.recording import read_recording

KB, MB = 1000, 1_000_000


@pytest.fixture
def job(tmp_path):
    return Job.with_a_level_first_process(tmp_path / "job.jsonl")


def child(job, rate, *, role="worker", unit="request", count=4000, period=(0, 100), ends=True):
    number = job.numbered = getattr(job, "numbered", 0) + 1
    start, end = period
    job.add(ProcessStarted(100 + number, role, start, parent=100, process=number))
    job.add(LoopStarted(1, unit, f"{unit}s", EXACT, process=number))
    for mark in range(0, count + 1, max(1, count // 40)):
        job.now = start + (end - start) * mark / count
        job.add(Sampled(1, job.sample(rate * mark, mark), process=number))
    if ends:
        job.add(ProcessEnded(end, process=number))
    job.now = 100
    return 100 + number


def test_a_servers_rate_is_all_growth_over_all_requests(job):
    child(job, 40 * KB, count=1000)
    child(job, 0, count=3000)
    result = job.result()
    assert (result.verdict, result.unit) == ("leak", "request")
    assert result.bytes_per_iteration == pytest.approx(10 * KB)
    assert [process.verdict for process in result.processes] == ["clean", "leak", "clean"]


def test_a_worker_with_only_a_lower_bound_counts_with_what_its_heap_gained(job):
    child(job, 40 * KB, count=1000)
    job.add(ProcessStarted(109, "worker", 0, parent=100, process=9))
    job.add(LoopStarted(1, "request", "requests", EXACT, process=9))
    for mark in range(0, 1001, 20):  # its last requests are not those that leak
        job.now = mark / 10
        sample = job.sample(40 * KB * min(mark, 880), mark)
        job.add(Sampled(1, replace(sample, python_heap=12 * KB * mark), process=9))
    result = job.result()
    assert any(process.summary.startswith("at least 11.7") for process in result.processes)
    assert result.bytes_per_iteration == pytest.approx((40 + 35.2) * KB / 2, rel=0.05)


@pytest.mark.parametrize(("rate", "verdict"), [(20 * KB, "leak"), (KB, "clean")])
def test_a_short_load_on_a_large_worker_does_not_hide_a_fast_leak(job, rate, verdict):
    child(job, rate, count=320)
    assert job.result().verdict == verdict


def test_the_forecast_adds_up_the_workers_that_leak(job):
    for _ in range(4):
        child(job, 20 * KB)
    assert job.result().bytes_per_hour == pytest.approx(4 * 20 * KB * 40 * 3600)


def test_recycling_bounds_a_leak_unless_a_worker_outlives_it(job):
    for start in (0, 30, 60):
        child(job, 20 * KB, period=(start, start + 30))
    result = conclude(job.journal, job.options)
    assert result.verdict == "bounded"
    assert [process.ending for process in result.processes[1:]] == [*["recycled"] * 2, "exited"]
    child(job, 20 * KB, count=12_000, ends=False)
    assert job.result().verdict == "leak"


def test_a_worker_that_is_killed_and_replaced_is_not_recycled(job):
    for start in (0, 50):
        job.add(Reaped(child(job, 20 * KB, period=(start, start + 50)), -9))
    result = job.result()
    assert (result.verdict, result.processes[1].ending) == ("leak", "killed")


def test_a_script_that_runs_several_times_still_leaks(job):
    for start in (0, 30, 60):
        child(job, MB, role="train.py", unit="epoch", count=40, period=(start, start + 30))
    assert job.result().verdict == "leak"


@pytest.mark.parametrize(("period", "verdict"), [((0, 10), "bounded"), ((90, 100), "leak")])
def test_a_brief_helper_that_grew_is_bounded_if_the_job_went_on(job, period, verdict):
    child(job, MB, role="prepare.py", unit="call", count=200, period=period)
    assert job.result().verdict == verdict


@pytest.mark.parametrize(("period", "verdict"), [((0, 10), "clean"), ((0, 90), "inconclusive")])
def test_a_child_that_is_too_short_matters_only_if_it_was_most_of_the_job(job, period, verdict):
    child(job, 0, role="train.py", unit="epoch", count=1, period=period)
    assert job.result().verdict == verdict


def test_thousands_of_children_leave_a_bounded_recording_that_keeps_the_leak(job):
    leaking = child(job, 20 * KB, role="train.py", period=(0, 50))
    for _ in range(3000):
        child(job, 0, unit="task", count=1, period=(60, 60.1))
    result = job.result()
    assert len(result.processes) < 70 and len(job.path.read_text().splitlines()) < 1500
    assert result.verdict == "leak" and leaking in [process.pid for process in result.processes]
    assert conclude(read_recording(job.path)[0], job.options) == result


@pytest.mark.parametrize(
    ("gains", "route"),
    [((40 * KB, 0), "GET /a"), ((20 * KB, 20 * KB), None), ((KB, 0), None), ((400 * KB, 0), None)],
)
def test_a_route_is_named_only_if_it_alone_matches_the_leak(gains, route):
    routes = [
        RouteGain(f"GET /{name}", 50, 50, gain) for name, gain in zip("ab", gains, strict=True)
    ]
    assert growing_route(routes, 20 * KB) == route


def test_a_second_attempt_that_finds_nothing_keeps_the_first_ones_reason(job):
    child(job, 20 * KB)
    for reason in ("a profiler is running", "the loop ended"):
        job.add(Explained(1, Diagnosis(missing=[reason]), process=1))
    assert job.result().diagnosis.missing == ["a profiler is running"]
