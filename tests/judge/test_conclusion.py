"""From a job's loops to its one verdict."""

import made
import pytest
from msgspec.structs import replace

from memwatch.judge.early import judge_early
from memwatch.model import GARBAGE, Cap, Diagnosis, Failure, Leak
from memwatch.model.events import Capped, Explained, LoopStarted, Observed, Sampled
from memwatch.reports.wording import plain_text

MB = 1_000_000


@pytest.fixture
def job():
    return made.Job()


@pytest.mark.parametrize(("rate", "expected"), [(0.45 * MB, "clean"), (0.55 * MB, "leak")])
def test_growth_under_one_percent_over_the_job_is_no_leak(job, rate, expected):
    job.loop("epoch", range(21), lambda epoch: rate * epoch)
    result = job.result()
    assert result.verdict == expected
    assert result.bytes_per_iteration == pytest.approx(rate)
    assert result.tolerance == pytest.approx(0.5 * MB, rel=0.001)


@pytest.mark.parametrize(
    ("age", "rate", "expected"),
    [(0, 100_000, "clean"), (172_800, 100_000, "leak"), (172_800, 10_000, "clean")],
)
def test_a_short_watch_of_an_old_job_gets_only_its_part_of_the_tolerance(age, rate, expected):
    job = made.Job(age=age)
    job.loop("second", range(61), lambda second: rate * second)
    assert job.result().verdict == expected
    early = judge_early(job.journal, job.journal.sampled_loops()[0], job.options.tolerance)
    assert bool(early and early.certain) == (expected == "leak")


def test_growth_that_goes_on_is_not_loading_because_another_signal_has_peaked(job):
    job.options = job.options.updated(tolerance="30KB")
    job.add(LoopStarted(0, "second", "seconds", made.EXACT))
    gains = (0, 1.52, 2.86, 4.28, 5.35, 6.65, 7.5, 8.85, 12.38)
    for second, gain in zip((*range(8), 12), gains, strict=True):
        job.now = second
        sample = job.sample(gain * MB, second, busy=0.5)
        job.add(Sampled(0, replace(sample, mapped=MB * (second == 7))))
    assert job.result().verdict in ("leak", "inconclusive")


@pytest.mark.parametrize(("ends", "expected"), [(False, "leak"), (True, "clean")])
def test_the_rest_of_the_job_counts_unless_it_stopped_early(job, ends, expected):
    job.loop("epoch", range(21), lambda epoch: 0.1 * MB * epoch, planned=1000, ends=ends)
    assert job.result().verdict == expected


@pytest.mark.parametrize(
    ("planned", "ending"), [(100, " of 100"), (30, ", but the job ends at 30")]
)
def test_the_forecast_names_the_time_and_the_epoch(job, planned, ending):
    job.loop("epoch", range(11), lambda e: 390 * MB * e, pace=360, planned=planned, ends=False)
    forecast = f"at this rate the 16 GiB limit is reached in 3 h 9 min, near epoch 41{ending}"
    assert forecast in plain_text(job.result())


def test_growth_that_was_traced_to_the_end_counts_as_watched(job):
    job.loop("call", range(1, 300, 10), lambda call: 20_000 * call)
    assert job.result().verdict == "clean"
    leaks = [Leak(fingerprint="f", bytes_per_iteration=20_000, share=1)]
    job.add(Explained(0, Diagnosis(leaks=leaks), iteration=1200))
    assert job.result().verdict == "leak"


def test_epochs_speak_for_the_batches_in_them(job):
    job.loop("batch", range(0, 1000, 7), lambda batch: MB * (batch % 100), pace=0.1)
    job.loop("epoch", range(11), lambda _: 0, pace=10, start=0)
    result = job.result()
    assert (result.verdict, result.unit) == ("clean", "epoch")


def test_repeated_fits_speak_for_the_epochs_of_the_last(job):
    job.loop("call", range(1, 12), lambda fits: 30 * MB * fits, pace=10)
    job.loop("epoch", range(11), lambda _: 0, start=100)
    assert job.result().verdict == "leak"


def test_a_short_phase_that_leaks_counts_however_long_the_others_are(job):
    job.loop("epoch", range(21), lambda _: 0, pace=100)
    job.loop("call", range(1, 20), lambda call: 100 * MB * call, pace=0.01)
    result = job.result()
    assert (result.verdict, result.unit) == ("leak", "call")


@pytest.mark.parametrize(("pace", "expected"), [(0.01, "bounded"), (1, "bounded"), (3, "leak")])
def test_calls_that_gather_data_are_loading_if_longer_work_follows(job, pace, expected):
    job.loop("call", range(1, 100), lambda call: MB * call, pace=pace)
    job.loop("epoch", range(21), lambda _: 99 * MB, pace=10)
    assert job.result().verdict == expected


def test_training_is_never_loading(job):
    job.loop("epoch", range(21), lambda epoch: 10 * MB * epoch)
    job.loop("batch", range(0, 400, 10), lambda _: 200 * MB)
    assert job.result().verdict == "leak"


def test_a_second_fit_on_the_same_line_does_not_erase_the_leak_of_the_first(job):
    job.loop("epoch", range(21), lambda epoch: 10 * MB * epoch, number=1)
    job.loop("epoch", range(8), lambda _: 0, number=1)
    assert job.result().verdict == "leak"


@pytest.mark.parametrize(
    ("level_seconds", "left", "busy", "expected"),
    [
        (2, 0, 0, "leak"),
        (8, 0, 0, "leak"),
        (100, 0, 0, "leak"),
        (100, 0, 1, "clean"),
        (8, 1, 0, "leak"),
        (8, 1, 1, "bounded"),
        (70, 1, 0, "bounded"),
    ],
)
def test_growth_is_a_leak_unless_work_at_a_level_follows_it(
    job, level_seconds, left, busy, expected
):
    def gain(second):
        return 5 * MB * (second if second <= 35 else 35 * left)

    job.loop("second", range(36 + level_seconds), gain, busy=busy)
    result = job.result()
    assert result.verdict == expected
    if expected == "leak":
        assert result.bytes_per_iteration == pytest.approx(5 * MB)


@pytest.mark.parametrize("period", [6, 11, 25])
def test_a_buffer_that_is_flushed_is_not_a_leak_that_was_freed(job, period):
    job.loop("second", range(60), lambda second: 5 * MB * (second % period))
    assert job.result().verdict in ("clean", "bounded")


def test_the_phases_add_up_to_what_the_process_gained(job):
    job.add(Observed(job.sample(-400 * MB)))
    job.loop("second", range(12), lambda second: 20 * MB * second, start=3)
    job.loop("epoch", range(21), lambda epoch: 250 * MB + 2 * MB * epoch, start=20)
    job.now += 1
    job.add(Observed(job.sample(100 * MB)))
    result = job.result()
    assert [(phase.name, phase.bytes / MB, phase.verdict) for phase in result.phases] == [
        ("start-up", 400, None),
        ("loading: loop 0", 220, "bounded"),
        ("between loops", 30, None),
        ("loop 1", 40, "leak"),
        ("after the last loop", -190, None),
    ]
    assert "+477 MiB                the whole job" in plain_text(result)


@pytest.mark.parametrize(("gain", "expected"), [(50, "clean"), (2000, "inconclusive")])
def test_gigabytes_after_the_last_loop_are_not_passed(job, gain, expected):
    job.loop("epoch", range(21), lambda _: 0)
    job.now += 1
    job.add(Observed(job.sample(gain * MB)))
    assert job.result().verdict == expected


@pytest.mark.parametrize("pace", [1, 0.05])
@pytest.mark.parametrize(("rate", "expected"), [(0, "error"), (4000, "error"), (400_000, "leak")])
def test_a_killed_job_is_never_clean(job, rate, expected, pace):
    job.loop("call", range(1, 16), lambda trial: rate * trial, pace=pace, ends=False)
    result = job.result(137, Failure("crash", "stopped by SIGKILL"))
    assert result.verdict == expected
    assert any("no leak explains" in note for note in result.notes) == (expected == "error")


def test_a_warm_up_long_before_a_kill_does_not_explain_it(job):
    job.loop("call", range(1, 16), lambda call: 400_000 * call, pace=0.05, ends=False)
    job.now += 60
    assert job.result(137, Failure("crash", "stopped by SIGKILL")).verdict == "error"


def test_a_job_that_was_asked_to_stop_keeps_its_verdict(job):
    job.loop("epoch", range(21), lambda _: 0, ends=False)
    assert job.result(143, Failure("crash", "stopped by SIGTERM")).verdict == "clean"


def test_growth_in_a_first_epoch_may_be_a_datasets_cache(job):
    job.loop("batch", range(0, 500, 10), lambda batch: MB * batch, warming=True)
    result = job.result()
    assert result.verdict == "inconclusive" and "cache" in result.notes[0]


def test_level_batches_do_not_clear_a_few_rising_epochs(job):
    job.loop("batch", range(0, 100, 4), lambda _: 0, start=100)
    job.loop("epoch", range(3), lambda epoch: 50 * MB * epoch, pace=100, start=0)
    result = job.result()
    assert result.verdict == "inconclusive"
    assert "rose by 47.7 MiB in 2 whole epochs" in result.summary


def test_a_leak_that_starts_late_in_a_long_job_is_found(job):
    job.loop("step", range(0, 200_000, 10), lambda step: max(0, step - 199_200) * MB)
    result = job.result()
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(MB)


@pytest.mark.parametrize(("limit", "warns"), [(5_000, False), (50_000, True)])
def test_a_cap_beyond_the_memory_limit_still_gets_a_forecast(job, limit, warns):
    job.loop("step", range(0, 1000, 20), lambda step: MB * step)
    job.add(Capped(0, 500, [Cap("buffer", "deque", 500, limit, 1, MB, False)]))
    result = job.result()
    assert (result.verdict, result.forecast is not None) == ("bounded", warns)


@pytest.mark.parametrize("in_first_step", [False, True])
def test_the_seconds_of_a_first_step_are_not_worth_tracing(job, in_first_step):
    if in_first_step:
        job.loop("epoch", [0], lambda _: 0, ends=False)
    job.loop("second", range(12), lambda second: 10_000_000 * second, ends=False)
    *_, seconds = job.journal.loops.values()
    assert (judge_early(job.journal, seconds, job.options.tolerance) is None) is in_first_step


def freed_at_the_end(job, caps, descriptors=0, size=0):
    job.add(LoopStarted(0, "second", "seconds", made.EXACT))
    for job.now in range(12):
        count = job.now * (job.now < 10)
        sample = job.sample((10_000 + size) * count, job.now)
        job.add(Sampled(0, replace(sample, descriptors=5 + descriptors * count)))
    job.add(Capped(0, 9, caps))
    return job.result().verdict


SOME_GARBAGE = Cap("garbage", GARBAGE, 100, 100_000, 10, 1000, weighed=False)


def test_descriptors_that_the_collector_closed_are_not_a_leak_that_ended(job):
    assert freed_at_the_end(job, [SOME_GARBAGE], descriptors=10) in ("clean", "bounded")


def test_descriptors_that_were_closed_at_the_end_are_a_leak_without_garbage(job):
    assert freed_at_the_end(job, [], descriptors=10) == "leak"


def test_some_garbage_does_not_excuse_far_more_memory_that_was_freed_at_the_end(job):
    garbage = replace(SOME_GARBAGE, bytes_per_item=200_000)
    assert freed_at_the_end(job, [garbage], size=20_000_000) == "leak"
