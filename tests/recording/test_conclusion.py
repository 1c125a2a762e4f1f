"""From a job's loops to its one verdict."""

import pytest

from memwatch.model import Cap, Diagnosis, Leak
from memwatch.model.events import Capped, Ended, Explained
from memwatch.recording.conclusion import conclude
from memwatch.reports.wording import plain_text

MB = 1_000_000


@pytest.fixture
def job(made_job):
    return made_job()


def verdict(job):
    job.add(Ended(job.now, 0))
    return conclude(job.journal)


@pytest.mark.parametrize(("rate", "expected"), [(0.45 * MB, "clean"), (0.55 * MB, "leak")])
def test_growth_under_one_percent_over_the_job_is_no_leak(job, rate, expected):
    job.loop("epoch", range(21), lambda epoch: rate * epoch)
    result = verdict(job)
    assert result.verdict == expected
    assert result.bytes_per_iteration == pytest.approx(rate)
    assert result.tolerance == pytest.approx(0.5 * MB, rel=0.001)


@pytest.mark.parametrize(("ends", "expected"), [(False, "leak"), (True, "clean")])
def test_the_rest_of_the_job_counts_unless_it_stopped_early(job, ends, expected):
    job.loop("epoch", range(21), lambda epoch: 0.1 * MB * epoch, planned=1000, ends=ends)
    assert verdict(job).verdict == expected


@pytest.mark.parametrize(
    ("planned", "ending"), [(100, " of 100"), (30, ", but the job ends at 30")]
)
def test_the_forecast_names_the_time_and_the_epoch(job, planned, ending):
    job.loop("epoch", range(11), lambda e: 390 * MB * e, pace=360, planned=planned, ends=False)
    forecast = f"at this rate the 16 GiB limit is reached in 3 h 9 min, near epoch 41{ending}"
    assert forecast in plain_text(verdict(job))


def test_growth_that_was_traced_to_the_end_counts_as_watched(job):
    job.loop("call", range(1, 300, 10), lambda call: 20_000 * call)
    assert verdict(job).verdict == "clean"
    leaks = [Leak(fingerprint="f", bytes_per_iteration=20_000, share=1)]
    job.add(Explained(0, Diagnosis(leaks=leaks), iteration=1200))
    assert verdict(job).verdict == "leak"


def test_epochs_speak_for_the_batches_in_them(job):
    job.loop("batch", range(0, 1000, 7), lambda batch: MB * (batch % 100), pace=0.1)
    job.loop("epoch", range(11), lambda _: 0, pace=10, start=0)
    result = verdict(job)
    assert (result.verdict, result.unit) == ("clean", "epoch")


def test_repeated_fits_speak_for_the_epochs_of_the_last(job):
    job.loop("call", range(1, 12), lambda fits: 30 * MB * fits, pace=10)
    job.loop("epoch", range(11), lambda _: 0, start=100)
    assert verdict(job).verdict == "leak"


@pytest.mark.parametrize(("pace", "expected"), [(0.01, "clean"), (1, "leak")])
def test_a_second_phase_counts_unless_it_is_brief(job, pace, expected):
    job.loop("call", range(1, 100), lambda call: MB * call, pace=pace)
    job.loop("epoch", range(21), lambda _: 0, pace=10)
    assert verdict(job).verdict == expected


def test_growth_in_a_first_epoch_may_be_a_datasets_cache(job):
    job.loop("batch", range(0, 500, 10), lambda batch: MB * batch, warming=True)
    result = verdict(job)
    assert result.verdict == "inconclusive" and "cache" in result.notes[0]


def test_level_batches_do_not_clear_a_few_rising_epochs(job):
    job.loop("batch", range(0, 100, 4), lambda _: 0, start=100)
    job.loop("epoch", range(3), lambda epoch: 50 * MB * epoch, pace=100, start=0)
    assert verdict(job).summary == "too short to judge: 2 epochs"


def test_a_leak_that_starts_late_in_a_long_job_is_found(job):
    job.loop("step", range(0, 200_000, 10), lambda step: max(0, step - 199_200) * MB)
    result = verdict(job)
    assert result.verdict == "leak"
    assert result.bytes_per_iteration == pytest.approx(MB)


@pytest.mark.parametrize(("limit", "warns"), [(5_000, False), (50_000, True)])
def test_a_cap_beyond_the_memory_limit_still_gets_a_forecast(job, limit, warns):
    job.loop("step", range(0, 1000, 20), lambda step: MB * step)
    job.add(Capped(0, 500, [Cap("buffer", "deque", 500, limit, 1, MB, False)]))
    result = verdict(job)
    assert (result.verdict, result.forecast is not None) == ("bounded", warns)
