"""The rounds in which an explainer runs a job's loop. Here, each of its waits is one iteration."""

import threading

import pytest

from memwatch.agent.job import rounds as module
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.rounds import Rounds


@pytest.fixture
def job(monkeypatch):
    class Job:
        def __init__(self):
            self.loop, self.paused = JobLoop(1, "epoch", "epochs"), threading.Event()
            self.rounds = Rounds(self.loop, 0, self.iterate, self.paused.set)
            self.thread = None

        def iterate(self):
            self.loop.count += 1
            if self.rounds.is_pause_due(self.loop):
                self.paused.clear()
                self.thread = threading.Thread(target=self.rounds.pause)
                self.thread.start()
                self.paused.wait()

        def stop_waiting(self):
            self.rounds._resumed.set()
            self.thread.join()

    monkeypatch.setattr(module, "_LONGEST_PAUSE", 60)
    made = Job()
    made.iterate()
    yield made
    made.rounds.resume()


def test_a_round_that_begins_in_a_pause_has_its_length(job):
    assert job.rounds.advance(1, 60) == 1


def test_one_that_begins_within_an_iteration_is_longer(job):
    job.stop_waiting()
    assert job.rounds.advance(1, 60) == 4


def test_one_that_has_begun_counts_what_the_job_did_while_the_explainer_was_busy(job):
    job.rounds.begin()
    job.stop_waiting()
    job.iterate()
    assert job.rounds.advance(2, 60) == 2 and job.loop.count == 3
