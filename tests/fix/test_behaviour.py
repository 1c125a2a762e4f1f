import pytest

from memwatch.fix.behaviour import compare, printed


def difference(first, second, patched, stream=0):
    runs = [printed(*[text, ""][:: -1 if stream else 1]) for text in (first, second, patched)]
    return compare(runs[:2], runs[2], ()).difference


def test_a_time_on_a_line_does_not_hide_the_loss_beside_it():
    line = "loss {} in {} s\n".format
    assert not difference(line(0.5, 1.1), line(0.5, 1.2), line(0.5, 1.3))
    assert "was 0.5, and is 0.6" in difference(line(0.5, 1.1), line(0.5, 1.2), line(0.6, 1.1))


def test_a_time_that_agrees_once_by_chance_is_not_compared():
    assert not difference("1 s\n2 s\n", "1 s\n3 s\n", "4 s\n2 s\n")


@pytest.mark.parametrize("patched", ["a\n", "a\nb\nc\n", "b\na\n", ""])
@pytest.mark.parametrize("stream", [0, 1])
def test_lines_that_are_missing_added_or_moved_are_a_difference(patched, stream):
    assert difference("a\nb\n", "a\nb\n", patched, stream)


def test_a_random_word_leaves_the_other_lines_compared():
    assert not difference("id ab\nsum 3\n", "id cd\nsum 3\n", "id ef\nsum 3\n")
    assert difference("id ab\nsum 3\n", "id cd\nsum 3\n", "id ef\nsum 4\n")


def test_a_warning_about_the_leak_may_go_away():
    warned = "m.py:9: RuntimeWarning: More than 20 figures\n  plt.figure()\ndone\n"
    assert not difference(warned, warned, "done\n", stream=1)


def test_tensorflows_own_log_is_not_compared():
    log = "E0000 00:00:1.2 7 a.cc:5] failed\n=== Source Location Trace: ==={}\nb:50\n\n{}\n".format
    assert not difference(log("", "done"), log("", "done"), log(" ", "done"), stream=1)
    assert difference(log("", "done"), log("", "done"), log(" ", "failed"), stream=1)


def test_only_the_container_that_is_edited_may_end_otherwise():
    original = {"variable m.log[]": ["1, 2"], "variable m.weights": ["3"]}
    assert not compare([original], original | {"variable m.log[]": ["2"]}, ["log"]).difference
    assert compare([original], original | {"variable m.weights": ["4"]}, ["log"]).difference
