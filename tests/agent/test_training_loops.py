"""How the steps of optimizers and the calls of libraries become loops."""

import sys
import weakref

import pytest

from memwatch.agent.job.agent import Agent
from memwatch.agent.job.checkpoints import save_checkpoint
from memwatch.agent.job.finder import LoopFinder
from memwatch.agent.job.training import OptimizerRounds
from memwatch.errors import MemwatchError
from memwatch.hook_registry import Hooks
from memwatch.model.events import LoopEnded, LoopStarted, Sampled
from memwatch.model.options import Options
from memwatch.session.job_files import check_job_files

LIBRARY = """
def run(action, local=None):
    for _ in range(5):
        action()

def each(action):
    for _ in range(5):
        yield action()
"""


class Link(list):
    send = list.append

    def requests(self):
        return []

    def loops(self):
        return [event for event in self if isinstance(event, LoopStarted)]

    def count(self, loop):
        return max(e.sample.iteration for e in self if type(e) is Sampled and e.loop == loop.loop)


@pytest.fixture
def job(manual_clock):
    job = Link()
    job.agent = Agent(job, Options().updated(tolerance="1%"))
    job.finder, job.library = LoopFinder(job.agent, Hooks()), {"__name__": "library"}
    exec(compile(LIBRARY, "/site-packages/library.py", "exec"), job.library)

    def model():
        manual_clock.sleep(60)
        job.finder.on_call("a module", sys._getframe(1))

    def step():
        manual_clock.sleep(60)
        job.finder.on_step(1, sys._getframe(1))

    job.model, job.step = model, step
    return job


@pytest.mark.parametrize("turns", ["a", "dg", "dddddg", "gddddd", "cca", "abcdefghijklmnopq"])
def test_one_round_of_the_optimizers_is_a_step(turns):
    rounds = OptimizerRounds()
    counts = [sum(rounds.add(optimizer)[0] for optimizer in turns) for _ in range(50)]
    assert sum(counts[10:]) == 40


def test_steps_go_on_when_an_optimizer_is_replaced():
    rounds = OptimizerRounds()
    assert sum(rounds.add(optimizer)[0] for optimizer in "a" * 50 + "b" * 50) in (99, 100)


def test_only_a_pass_with_steps_in_it_is_an_epoch(job):
    def begin_pass():  # a script may use one line for training and validation
        job.finder.on_epoch("batches", sys._getframe(), lambda: 0.5)

    job.finder.on_epoch("a look at one batch", sys._getframe(), lambda: 0.9)
    for _ in range(15):
        begin_pass()
        for _ in range(3):
            job.step()
        begin_pass()
    job.step()  # a step is counted when the next one begins
    assert {loop.unit: job.count(loop) for loop in job.loops()} == {"step": 45, "epoch": 15}
    assert job.agent.first_epoch_left() is None


def test_a_step_is_sampled_when_its_episode_has_been_freed(job):
    for length in range(2, 12):
        episode = []
        for _ in range(length):
            job.model()
            episode.append(bytes(1 << 20))
        job.step()
    (steps,) = (loop.loop for loop in job.loops() if loop.unit == "step")
    levels = [event.sample.heap for event in job if type(event) is Sampled and event.loop == steps]
    assert len(levels) == 9 and max(levels) - min(levels) < 1 << 20


def test_a_loop_within_a_library_call_starts_again_with_each_call(job):
    for _ in range(3):
        job.library["run"](job.model)
    job.agent.observe()
    calls, *inner = job.loops()
    assert job.count(calls) == 3 and [loop.within for loop in inner] == [calls.loop] * 3
    assert job.count(inner[0]) == 4
    assert [bool(event.returned) for event in job if isinstance(event, LoopEnded)] == [True] * 3


def test_the_locals_of_that_call_are_freed_when_it_returns(job):
    values = [set()]
    seen = weakref.ref(values[0])
    job.library["run"](job.model, values.pop())
    assert seen() is None


def test_the_users_own_loop_is_within_no_call(job):
    def main():  # as under click or Hydra
        for _ in range(5):
            job.model()

    job.library["run"](main)
    for _ in job.library["each"](job.model):
        pass
    assert [loop.within for loop in job.loops()] == [None, None]


def test_a_checkpoint_that_fails_leaves_an_older_one_as_it_was(tmp_path):
    def save(text):
        def into(folder):
            (folder / "checkpoint-5").mkdir()
            (folder / "checkpoint-5" / "state").write_text(text)
            if text == "half":
                raise OSError("the disk is full")

        return save_checkpoint(tmp_path, None, into)

    assert save("old") == save("new") == f"training can resume from {tmp_path}/checkpoint-5"
    assert save("half") == "no checkpoint could be saved: the disk is full"
    assert [file.read_text() for file in tmp_path.rglob("state")] == ["new"]


def test_a_checkpoint_is_a_folder_unless_it_has_an_ending(tmp_path):
    (tmp_path / "run.2").mkdir()
    (tmp_path / "notes").touch()
    for name in ("new/folder", "run.2", "model.pt"):
        check_job_files(Options().updated(checkpoint=tmp_path / name))
    for name in ("model.h5", "notes"):
        with pytest.raises(MemwatchError, match="or give a folder"):
            check_job_files(Options().updated(checkpoint=tmp_path / name))
