"""Verdicts on made training jobs and library calls, and what is said while they run."""

import math
import re

import made
import pytest
from msgspec.structs import replace

from memwatch.judge.conclusion import conclude
from memwatch.model import Diagnosis, Holder, Leak, Site
from memwatch.model.events import Ended, Explained, LoopEnded, LoopStarted, Sampled
from memwatch.session.job import JobSession

MB = 1_000_000
STEPS, EPOCHS, CALLS, OUTER = 1, 2, 3, 4


class Job(made.Job):
    def __init__(self, tolerance="1%"):
        super().__init__()
        self.options = self.options.updated(tolerance=tolerance)
        self.journal.started = replace(self.journal.started, explains=True)
        self.session, self.requests = JobSession(self, self.options), []
        self.counts, self.gain = {}, 0
        self.traced = (math.inf, math.inf)
        """The seconds between which a tracer runs. It has 25 MB of tables, and leaves 15 MB."""

    def start(self, number, unit, **details):
        self.counts[number] = 0
        self.session.handle(LoopStarted(number, unit, f"loop {number}", made.EXACT, **details))

    def count(self, number, *, seconds=0.01, every=1, left=None):
        self.now += seconds
        if self.counts[number] % every == 0:
            changes = sum(self.now > edge for edge in self.traced)
            sample = self.sample(self.gain + (0, 25 * MB, 15 * MB)[changes], self.counts[number])
            sample = replace(sample, tracing=changes or None)
            if request := self.session.handle(Sampled(number, sample, first_epoch_left=left)):
                self.requests.append(request.loop)
                self.session.handle(Explained(request.loop, Diagnosis()))
        self.counts[number] += 1

    def train(self, epochs, *, kept=0, cleared=0, by_epoch=0, evaluated=0, gradients=0, steps=60):
        """The sizes are per step, except that `evaluated` is for each of 40 calls of an epoch."""
        self.start(EPOCHS, "epoch", planned=epochs, trains=True)
        self.start(STEPS, "step", planned=epochs * steps, trains=True)
        self.start(CALLS, "call")
        self.count(EPOCHS)
        self.counts[STEPS] = 1
        for epoch in range(epochs):
            for step in range(steps):
                self.gain += kept + cleared + gradients
                self.count(STEPS, seconds=1, every=5, left=None if epoch else 1 - step / steps)
                self.gain -= gradients
            for _ in range(40):
                self.gain += evaluated
                self.count(CALLS, seconds=0.5, every=8)
            self.gain += by_epoch - cleared * steps
            self.count(EPOCHS)
        for number in (STEPS, EPOCHS):
            self.session.handle(LoopEnded(number))
        return self

    def call_library(self, *, left=0, holder=None, returns=True):
        if OUTER not in self.counts:
            self.start(OUTER, "call")
        self.count(OUTER)
        self.start(CALLS, "call", within=OUTER)
        before = self.gain
        for call in range(100):
            self.gain += MB
            self.count(CALLS, seconds=1, every=5)
            if holder and call == 50:
                self.session.handle(Explained(CALLS, held_by(holder, MB)))
        self.gain = before + left
        if returns:
            self.session.handle(LoopEnded(CALLS, returned=self.sample(self.gain)))
        return self

    def result(self):
        self.session.handle(Ended(self.now, 0))
        return conclude(self.journal, self.options)


def held_by(holder, rate):
    sites = [Site(file="job.py", line=1, bytes_per_iteration=rate)]
    leak = Leak(fingerprint="f", bytes_per_iteration=rate, share=1, sites=sites, holder=holder)
    return Diagnosis(sites=sites, leaks=[leak], retained_by=holder.path)


def announced_a_leak(capsys):
    return "leak" in re.findall(r"memwatch: (\w+)", capsys.readouterr().err)


USERS = Holder(path=["Trainer.evaluate()", "self", "seen"], expression="seen", kind="list")
LIBRARYS = replace(USERS, path=["generate()", "cache"], library="transformers")


@pytest.mark.parametrize("traced", [(20, 35), (45, 90), (45, 115), (55, 125)])
@pytest.mark.parametrize("epochs", [2, 4])
@pytest.mark.parametrize("is_cleared", [True, False])
def test_tracing_around_the_end_of_an_epoch_does_not_hide_what_that_frees(
    traced, epochs, is_cleared, capsys
):
    job = Job()
    job.traced = traced
    result = job.train(epochs, **{"cleared" if is_cleared else "kept": MB / 4}).result()
    assert (result.exit_code == 0) is is_cleared, result.summary
    assert not (is_cleared and announced_a_leak(capsys))


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_list_that_an_outer_loop_empties_is_not_called_a_leak_before_that(is_emptied, capsys):
    site = Site(file="job.py", line=9, bytes_per_iteration=0) if is_emptied else None
    job = Job()
    job.start(CALLS, "call")
    for call in range(200):
        job.gain += MB
        job.count(CALLS, seconds=1, every=5)
        if call == 12:
            job.session.handle(Explained(CALLS, held_by(replace(USERS, emptied_at=site), MB)))
    assert announced_a_leak(capsys) is not is_emptied
    assert job.result().verdict == "leak"


@pytest.mark.parametrize(("share", "attempts"), [(0.01, 2), (0.9, 1)])
def test_a_line_that_explains_next_to_nothing_is_sought_again(share, attempts):
    found = held_by(USERS, share * MB)
    leaks = [replace(found.leaks[0], holder=None)]
    answers = [replace(found, leaks=leaks, retained_by=[], explained_share=share)]
    job, asked = Job(), 0
    job.start(CALLS, "call")
    for call in range(0, 400, 4):
        job.now = call
        if job.session.handle(Sampled(CALLS, job.sample(MB * call, call))):
            asked += 1
            job.session.handle(Explained(CALLS, answers.pop() if answers else held_by(USERS, MB)))
    assert asked == attempts


def test_the_steps_are_judged_and_traced_and_not_the_evaluation_between_them(capsys):
    job = Job().train(6, kept=MB)
    result = job.result()
    assert (result.verdict, result.unit, result.iterations) == ("leak", "step", 360)
    assert result.bytes_per_iteration == pytest.approx(MB, rel=0.02)
    assert set(job.requests) == {STEPS} and announced_a_leak(capsys)


@pytest.mark.parametrize("epochs", [1, 2, 3, 6])
def test_what_each_epochs_end_frees_is_never_called_a_leak(epochs, capsys):
    assert Job().train(epochs, cleared=MB).result().verdict in ("clean", "bounded")
    assert not announced_a_leak(capsys)


def test_a_loaders_workers_that_end_with_the_epoch_do_not_hide_what_it_frees(capsys):
    class WithWorkers(Job):
        def sample(self, gain, iteration=0):
            return replace(super().sample(gain, iteration), child_memory=30 * MB * bool(gain))

    result = WithWorkers().train(1, cleared=MB).result()
    assert result.verdict == "bounded" and not announced_a_leak(capsys)
    assert WithWorkers().train(1, kept=MB).result().verdict == "leak"


@pytest.mark.parametrize("epochs", [1, 2, 3, 6])
def test_a_leak_beside_that_does_not_pass(epochs):
    assert Job().train(epochs, cleared=MB, kept=MB // 2).result().exit_code


@pytest.mark.parametrize("epochs", [1, 2])
def test_gradients_that_are_gone_at_an_epochs_end_hide_no_leak(epochs):
    assert Job().train(epochs, kept=MB, gradients=400 * MB).result().verdict == "leak"


def test_growth_at_the_end_of_each_epoch_is_counted_by_the_epoch():
    result = Job().train(8, by_epoch=20 * MB).result()
    assert (result.verdict, result.unit, result.iterations) == ("leak", "epoch", 8)


def test_growth_in_evaluation_is_traced_there_and_reported_in_the_unit_of_training():
    job = Job().train(6, evaluated=MB)
    assert job.requests[0] == CALLS
    job.add(Explained(CALLS, held_by(USERS, MB)))
    result = job.result()
    assert (result.verdict, result.unit) == ("leak", "step")
    assert result.diagnosis.leaks[0].bytes_per_iteration == pytest.approx(MB * 40 / 60, rel=0.2)


@pytest.mark.parametrize(("tolerance", "verdict"), [("300kB", "clean"), ("200kB", "leak")])
def test_a_tolerance_that_is_a_size_stays_per_call_under_accumulation(tolerance, verdict):
    job = Job(tolerance)
    job.start(STEPS, "step", trains=True), job.start(CALLS, "call")
    for batch in range(400):
        job.gain += 250_000
        job.count(CALLS, seconds=0.1, every=16)
        if batch % 4 == 3:
            job.count(STEPS, every=4)
    result = job.result()
    assert (result.verdict, result.unit) == (verdict, "step")


@pytest.mark.parametrize("calls", [1, 2, 6])
def test_what_a_library_call_frees_on_its_return_is_its_peak(calls, capsys):
    job = Job()
    for _ in range(calls):
        job.call_library()
    assert job.result().verdict == ("clean" if calls == 6 else "bounded")
    assert not announced_a_leak(capsys)


@pytest.mark.parametrize(
    ("details", "verdict"),
    [
        ({"left": 90 * MB}, "leak"),
        ({"holder": USERS}, "leak"),
        ({"returns": False, "holder": LIBRARYS}, "leak"),
        ({"left": 90 * MB, "holder": LIBRARYS}, "bounded"),  # it is the call's result
    ],
)
def test_who_holds_the_growth_and_what_is_left_decide(details, verdict):
    assert Job().call_library(**details).result().verdict == verdict


def test_the_little_that_each_call_leaves_behind_is_a_leak():
    job = Job()
    for _ in range(6):
        job.call_library(left=10 * MB)
    result = job.result()
    assert result.verdict == "leak" and result.bytes_per_iteration == pytest.approx(10 * MB)
