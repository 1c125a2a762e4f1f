"""What is said while a job runs. The job's clock is that of its samples, so nothing sleeps."""

import math
import re

import made
import pytest
from msgspec.structs import replace

from memwatch.model import Diagnosis, Leak, Site
from memwatch.model.events import Ended, Explained, LoopStarted, Sampled
from memwatch.session import job as job_session
from memwatch.session.alerts import Alerts
from memwatch.session.job import JobSession

MB = 1_000_000


@pytest.fixture
def watched(capsys):
    """Gives the first word of each warning with the step before it, and the final result."""

    def watched(gain, steps, *, pace=1.0, epoch=0, explains=False):
        job, said = made.Job(), []
        job.journal.started = replace(job.journal.started, explains=explains)
        session = JobSession(job, job.options)
        session.handle(LoopStarted(1, "call", "calls", made.EXACT))
        for step in range(0, steps, 4):
            job.now = step * pace
            left = 1 - step / epoch if step < epoch else None
            sample = job.sample(gain(step), step)
            if request := session.handle(Sampled(1, sample, first_epoch_left=left)):
                rate = request.result.bytes_per_iteration
                sites = [Site(file="job.py", line=round(rate / MB), bytes_per_iteration=rate)]
                leaks = [Leak(fingerprint="f", bytes_per_iteration=rate, share=1, sites=sites)]
                session.handle(Explained(1, Diagnosis(sites=sites, leaks=leaks)))
            said += [(w, step) for w in re.findall(r"memwatch: (\w+)", capsys.readouterr().err)]
        session.handle(Ended(job.now, 0))
        said += [(word, steps) for word in re.findall(r"memwatch: (\w+)", capsys.readouterr().err)]
        return said, session.run().results[0]

    return watched


def words(said):
    return [word for word, _ in said]


def test_a_buffer_that_each_epoch_clears_is_never_called_a_leak(watched):
    said, result = watched(lambda step: MB * (step % 100), 300, epoch=100)
    assert words(said) == ["growing", "withdrawn"] and said[1][1] == 100
    assert result.exit_code == 0 and any("was withdrawn" in note for note in result.notes)


def test_growth_that_outlasts_the_first_epoch_is_one(watched):
    said, result = watched(lambda step: MB * step, 160, epoch=100)
    assert words(said) == ["growing", "leak"] and said[1][1] == 100
    assert result.verdict == "leak" and not any("withdrawn" in note for note in result.notes)


def test_so_is_growth_that_will_reach_the_limit_before_that_epoch_ends(watched):
    said, _ = watched(lambda step: 10 * MB * step, 60, epoch=5000)
    assert words(said) == ["leak"]


def test_a_young_loop_may_be_filling_a_buffer(watched):
    said, _ = watched(lambda step: MB * step, 300, pace=0.1)
    assert words(said) == ["growing", "leak"] and said[1][1] >= 200


def test_a_wrong_warning_is_withdrawn_at_the_first_sample_that_shows_it(watched):
    said, result = watched(lambda step: MB * (step % 100), 180)
    assert words(said) == ["leak", "withdrawn"] and said[1][1] == 100
    assert any(re.fullmatch("the leak warning at .* was withdrawn", n) for n in result.notes)


def test_the_cause_is_sought_again_when_the_rate_changes(watched):
    said, result = watched(lambda s: MB * s + 4 * MB * max(0, s - 100), 200, explains=True)
    assert words(said) == ["leak", "leak"]
    assert result.diagnosis.sites[0].line == 5


def test_a_cause_is_told_once_although_it_does_not_fit_the_rate_for_a_while(capsys):
    sites = [Site(file="job.py", line=7, bytes_per_iteration=MB)]
    leaks = [Leak(fingerprint="f", bytes_per_iteration=MB, share=1, sites=sites)]
    alerts, found = Alerts(made.Job()), Diagnosis(sites=sites, leaks=leaks)
    for diagnosis in (found, None, found):
        alerts.warn((0, 1), made.result(rate=MB, diagnosis=diagnosis), doubt="")
    assert capsys.readouterr().err.count("memwatch: leak") == 1


@pytest.fixture
def reviews(monkeypatch):
    """The iterations at which the loop was judged."""
    seen, judge_early = [], job_session.judge_early

    def counted(journal, loop, tolerance):
        seen.append(loop.series.last.iteration)
        return judge_early(journal, loop, tolerance)

    monkeypatch.setattr(job_session, "judge_early", counted)
    monkeypatch.setattr(job_session, "_FREE_REVIEW_SECONDS", math.inf)
    return seen


def test_an_explained_leak_that_keeps_its_rate_is_judged_less_often(watched, reviews):
    said, _ = watched(lambda step: MB * step, 400, explains=True)
    assert words(said) == ["leak"]
    assert 3 <= sum(step > 200 for step in reviews) <= 6


@pytest.mark.parametrize("later_rate", [0, 5 * MB])
def test_a_change_of_that_rate_is_judged_at_once(watched, reviews, later_rate):
    watched(lambda s: MB * min(s, 300) + later_rate * max(0, s - 300), 400, explains=True)
    assert any(300 < step <= 324 for step in reviews)
