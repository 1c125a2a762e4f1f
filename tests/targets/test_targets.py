import pytest

from memwatch import MemwatchError
from memwatch.model.targets import Attribute, Listing
from memwatch.targets.resolving import resolve


def names(*typed):
    return [target.name for target in resolve(typed, lambda _: [Listing("mine.A")])]


def test_globs_expand_in_order_and_nothing_runs_twice():
    assert names("keras.SimpleRNN", "keras.*") == [
        *("keras.SimpleRNN", "keras.Conv2DLayer", "keras.InputLayer", "keras.Prediction")
    ]


def test_a_module_and_a_file_keep_the_name_as_typed(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("a b/train.py", "")
    assert resolve(["a b/train.py:Job.step", "pkg.mod:step"], list) == [
        Attribute("a b/train.py:Job.step", "a b/train.py", "Job.step"),
        Attribute("pkg.mod:step", "pkg.mod", "step"),
    ]


def test_two_files_may_not_register_one_name(project):
    files = [str(project.write(name, "")) for name in ("a.py", "b.py")]
    with pytest.raises(MemwatchError, match=r"two scenarios are named mine\.A"):
        names(*files)


@pytest.mark.parametrize("typo", ["keras.Conv2dLayr", "conv2dlayer"])
def test_a_mistyped_name_gets_the_nearest(typo):
    with pytest.raises(MemwatchError, match=r"did you mean keras\.Conv2DLayer"):
        names(typo)
