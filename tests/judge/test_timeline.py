"""What holds for a process as a whole: its tolerance, its explanations, and its traced stretch."""

import random

import made
import pytest
from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.model import GARBAGE, Cap, Diagnosis, Holder, Leak, Site
from memwatch.model.events import Capped, Explained, LoopStarted, Noted, Sampled
from memwatch.session.opening import open_run

KB, MB = 1000, 1_000_000


@pytest.fixture
def job(tmp_path):
    return made.Job(tmp_path / "job.jsonl")


def cause(line, rate):
    sites = [Site(file="job.py", line=line, bytes_per_iteration=rate)]
    leak = Leak(fingerprint=str(line), bytes_per_iteration=rate, share=1, sites=sites)
    return Diagnosis(sites=sites, leaks=[leak], explained_share=1)


def go_on(job, marks, gain, loop=0, **fields):
    for job.now in marks:
        job.add(Sampled(loop, replace(job.sample(gain(job.now), job.now), **fields)))


@pytest.mark.parametrize(
    ("phases", "kept", "verdict"), [(6, 1, "leak"), (2, 1, "clean"), (6, 0, "clean")]
)
def test_phases_share_the_tolerance_for_what_they_keep(job, phases, kept, verdict):
    for phase in range(phases):
        job.loop("second", range(11), lambda s, before=10 * phase * kept: 400 * KB * (before + s))
    result = job.result()
    assert result.verdict == verdict
    assert result.bytes_per_iteration == pytest.approx(400 * KB)


@pytest.mark.parametrize(("gain", "verdict"), [(20 * MB, "clean"), (200 * MB, "bounded")])
def test_a_large_gain_is_not_clean_because_a_small_one_goes_on(job, gain, verdict):
    job.loop("call", range(0, 1000, 10), lambda call: KB * call + gain * min(1, call / 300))
    result = job.result()
    assert result.verdict == verdict
    assert verdict == "clean" or result.bounded_bytes == pytest.approx(gain, rel=0.05)


def test_a_large_gain_between_two_level_loops_is_not_clean(job):
    job.loop("epoch", range(20), lambda _: 0)
    job.loop("epoch", range(20), lambda _: 200 * MB)
    result = job.result()
    assert (result.verdict, result.bounded_bytes) == ("bounded", 200 * MB)


@pytest.mark.parametrize(("limit", "verdict"), [(2000, "bounded"), (600, "leak")])
def test_a_cap_explains_no_more_than_it_can_hold(job, limit, verdict):
    job.loop("call", range(0, 1001, 10), lambda call: 45 * KB * call)
    job.add(Capped(0, 500, [Cap("log", "deque", 500, limit, 1, 45 * KB, False)]))
    assert job.result().verdict == verdict


def test_a_cap_does_not_hide_what_was_gained_beside_it(job):
    job.loop("call", range(0, 1001, 10), lambda call: 20 * KB * call + 300 * MB * (call > 400))
    job.add(Capped(0, 500, [Cap("log", "deque", 500, 2000, 1, 20 * KB, False)]))
    result = job.result()
    assert (result.verdict, result.bounded_bytes) == ("bounded", pytest.approx(340 * MB, rel=0.01))


def two_leaks(second):
    return 500 * KB * min(second, 14) + 3 * MB * max(0, second - 20)


@pytest.mark.parametrize("is_explained_again", [False, True])
def test_a_second_leak_does_not_get_the_line_of_the_first(job, is_explained_again):
    job.add(LoopStarted(0, "second", "seconds", made.EXACT))
    go_on(job, range(10), two_leaks)
    job.add(Explained(0, cause(8, 500 * KB)))
    go_on(job, range(10, 46), two_leaks)
    if is_explained_again:
        job.add(Explained(0, cause(10, 3 * MB)))
    result = job.result()
    assert result.bytes_per_iteration == pytest.approx(3 * MB)
    if is_explained_again:
        assert [site.line for site in result.diagnosis.sites] == [10]
    else:
        assert result.diagnosis is None and any("job.py:8" in note for note in result.notes)
    job.path.write_bytes(b"")
    job._rewrite()
    assert open_run(job.path).results == [result]


@pytest.mark.parametrize(("later", "lines"), [("kept", [8]), ("other", [])])
def test_a_holder_that_grows_faster_keeps_its_line(job, later, lines):
    def held_by(name, diagnosis, **changes):
        holder = Holder(path=[name], expression=name, kind="list")
        leak = replace(diagnosis.leaks[0], holder=holder, **changes)
        return replace(diagnosis, leaks=[leak], retained_by=[name], **changes)

    job.add(LoopStarted(0, "second", "seconds", made.EXACT))
    go_on(job, range(10), two_leaks)
    job.add(Explained(0, held_by("kept", cause(8, 500 * KB))))
    go_on(job, range(10, 46), two_leaks)
    job.add(Explained(0, held_by(later, cause(0, 3 * MB), sites=[])))
    sites = job.result().diagnosis.sites
    assert [(site.line, site.bytes_per_iteration) for site in sites] == [(n, 3 * MB) for n in lines]


def test_an_explanation_is_kept_when_another_loop_gives_the_unit(job):
    job.loop("batch", range(0, 600, 5), lambda batch: MB * batch, pace=0.1)
    job.add(Explained(0, cause(17, MB)))
    job.loop("epoch", range(9), lambda epoch: 100 * MB * epoch, pace=10, start=0)
    result = job.result()
    assert (result.unit, result.diagnosis.sites[0].line) == ("epoch", 17)
    assert result.diagnosis.leaks[0].bytes_per_iteration == pytest.approx(100 * MB)


@pytest.mark.parametrize(("rate", "verdict"), [(500 * KB, "leak"), (0, "bounded")])
def test_what_tracing_allocates_is_no_part_of_the_rate(job, rate, verdict):
    job.add(LoopStarted(0, "call", "calls", made.EXACT))
    go_on(job, range(50), lambda call: rate * call)
    go_on(job, range(50, 70), lambda call: rate * call + 20 * MB + MB * (call - 50), tracing=1)
    go_on(job, range(70, 100), lambda call: rate * call + 5 * MB, tracing=2)
    result = job.result()
    assert result.verdict == verdict
    assert result.bytes_per_iteration == pytest.approx(rate, abs=KB)


def test_a_job_that_was_not_seen_to_its_end_does_not_pass(job):
    job.loop("epoch", range(20), lambda _: 0)
    job.add(Noted("watching ended early", ends_watch=True))
    assert job.result().verdict == open_run(job.path).results[0].verdict == "inconclusive"


@pytest.mark.parametrize("saw_both", [True, False])
def test_a_buffer_that_was_traced_before_its_first_flush_is_not_the_cause(job, saw_both):
    def gain(call):
        return 4 * MB * (call % 50) + 300 * KB * call

    job.add(LoopStarted(0, "call", "calls", made.EXACT))
    go_on(job, range(30), gain)
    buffer, kept = cause(13, 4 * MB), cause(17, 300 * KB)
    job.add(Explained(0, replace(buffer, leaks=buffer.leaks + kept.leaks * saw_both)))
    go_on(job, range(30, 300), gain)
    found = job.result().diagnosis or Diagnosis()
    assert (found.sites, len(found.leaks)) == (kept.sites * saw_both, saw_both)


def test_a_flush_counts_although_tracing_ended_between_the_same_samples(job):
    job.add(LoopStarted(0, "call", "calls", made.EXACT))
    go_on(job, range(20), lambda call: MB * call)
    go_on(job, range(20, 50), lambda call: MB * call, tracing=1)
    go_on(job, range(50, 70), lambda call: MB * (call - 50), tracing=2)
    assert job.result().exit_code == 0


@pytest.mark.parametrize("unit", ["second", "call", "epoch"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4, 5, 6])
def test_a_job_can_be_judged_after_any_number_of_samples(job, unit, samples):
    job.loop(unit, range(samples), lambda at: 50 * MB * at)
    assert job.result().verdict in (("leak", "inconclusive") if samples > 3 else ("inconclusive",))


@pytest.mark.parametrize(("rate", "verdict"), [(MB, "leak"), (0, "clean")])
def test_what_is_freed_as_a_loop_ends_neither_clears_a_leak_nor_makes_one(job, rate, verdict):
    job.loop("call", range(0, 1001, 10), lambda call: (rate * call + 300 * MB) * (call < 980))
    assert job.result().verdict == verdict


@pytest.mark.parametrize("tracer", [0, 40 * KB, 200 * KB])
def test_a_job_that_is_killed_while_it_is_traced_still_leaks_at_its_rate(job, tracer):
    job.loop("task", range(0, 65, 4), lambda task: 500 * KB * task, ends=False)
    go_on(
        job, range(70, 95, 8), lambda task: 500 * KB * task + 10 * tracer * (task - 64), tracing=1
    )
    result = job.result()
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(500 * KB, rel=0.05)


@pytest.mark.parametrize("after", [[119], [110, 125]])
@pytest.mark.parametrize("tracer", [10 * MB, 20 * MB, 60 * MB])
def test_a_job_that_ends_just_after_tracing_still_leaks_at_its_rate(job, tracer, after):
    job.loop(
        "task", [*range(10), 14, 18, 24, 30, 37, 48, 59, 69], lambda t: 500 * KB * t, ends=False
    )
    for task, tables in ((81, tracer), (83, 3 * tracer), (91, 4 * tracer)):
        go_on(job, [task], lambda task, tables=tables: 500 * KB * task + tables, tracing=1)
    go_on(job, after, lambda task: 500 * KB * task + 2 * tracer, tracing=2)
    result = job.result()
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(500 * KB, rel=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_a_leak_keeps_its_rate_and_its_line_wherever_the_job_ends_around_tracing(seed):
    """A tracer's tables come and go in large steps, and some of them stay."""
    rng, job = random.Random(seed), made.Job()
    began = rng.randrange(60, 130)
    job.loop("task", range(0, began, 4), lambda task: 500 * KB * task, ends=False)
    job.add(Explained(0, cause(17, 500 * KB)))
    task, left = began, rng.uniform(1, 8) * MB
    for tracing in [1] * rng.randint(1, 6) + [2] * 8:
        task += rng.randint(1, 18 if tracing == 1 else 8)
        ours = rng.uniform(0, 15 * MB) if tracing == 1 else left
        go_on(job, [task], lambda task, ours=ours: 500 * KB * task + ours, tracing=tracing)
        result = conclude(job.journal, job.options)
        assert (result.verdict, result.diagnosis.sites[0].line) == ("leak", 17)
        assert result.bytes_per_iteration == pytest.approx(500 * KB, rel=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_garbage_that_was_collected_once_before_tracing_and_again_within_it_is_no_leak(seed):
    """The heap and the weighed third of its garbage are a real job's, with noise and scaled up."""
    measured = "0 0 32 65 109 143 16 73 37 81 115 148 202 54 74 128 173 207 249"
    rng, job = random.Random(seed), made.Job()
    heap = [400 * KB * (int(size) + rng.uniform(-2, 2)) for size in measured.split()]
    job.loop("second", range(7), heap.__getitem__, ends=False)
    job.add(Capped(0, 7, [Cap("garbage", GARBAGE, 38, 9000, 12.7, 403 * KB, weighed=False)]))
    go_on(job, range(7, len(heap)), heap.__getitem__, tracing=1)
    assert job.result().verdict != "leak"


@pytest.mark.parametrize("first", [4, 5, 6])
@pytest.mark.parametrize("second", [12, 14])
@pytest.mark.parametrize("after", [1, 2, 3])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_second_flush_just_before_the_end_is_not_the_jobs_exit(job, first, second, after, kept):
    """Garbage in a new process is first collected early. What a flush leaves is still a leak."""

    def heap(at):
        flushed = max(flush for flush in (0, first + 0.5, first + second + 0.5) if flush <= at)
        is_over = kept and flushed > second
        return 0 if is_over else 5 * MB * (at - (1 - kept) * flushed)

    job.loop("second", range(first + second + after + 1), heap)
    assert (job.result().verdict == "leak") == bool(kept)


def test_growth_that_stopped_while_it_was_traced_is_no_leak(job):
    job.loop("task", range(0, 61, 3), lambda task: MB * task, ends=False)
    go_on(job, range(64, 110, 4), lambda _: 63 * MB, tracing=1)
    assert job.result().verdict == "bounded"


def test_a_large_gain_is_not_clean_because_it_came_while_tracing(job):
    job.loop("task", range(0, 101, 3), lambda _: 0, ends=False)
    go_on(job, [104, 108], lambda _: 100 * MB, tracing=1)
    assert (job.result().verdict, job.result().bounded_bytes) == ("bounded", 100 * MB)


def test_growth_that_has_slowed_too_much_for_a_verdict_keeps_its_line(job):
    job.loop("task", range(0, 201, 4), lambda t: MB * min(t, 170 + (t - 170) / 10), ends=False)
    job.add(Explained(0, cause(17, MB), seconds=100))
    result = job.result()
    assert (result.verdict, result.diagnosis.sites[0].line) == ("inconclusive", 17)


@pytest.mark.parametrize("slow", range(2, 17))
def test_a_slow_second_does_not_turn_a_sawtooth_into_a_leak(job, slow):
    def gain(second):
        start = max(at for at in (0, 5, 10) if at <= second)
        return 4800 * KB * (second - start) - 1300 * KB * (start < slow <= second)

    job.loop("second", range(18), gain)
    assert job.result().verdict in ("clean", "bounded")


@pytest.mark.parametrize("seconds", range(21, 32))
def test_a_sawtooth_is_no_leak_wherever_in_a_tooth_the_job_ends(job, seconds):
    job.loop("second", range(seconds), lambda second: 5 * MB * (second % 6.9 - second // 20 * 0.5))
    assert job.result().verdict in ("clean", "bounded")


@pytest.mark.parametrize("pause", range(15, 18))
def test_a_pause_in_a_leak_does_not_renew_its_tolerance(job, pause):
    speeds = [0.2 if pause <= second < pause + 6 else 1 for second in range(31)]
    job.loop("second", range(31), lambda second: 580 * KB * sum(speeds[:second]))
    assert job.result().verdict == "leak"
