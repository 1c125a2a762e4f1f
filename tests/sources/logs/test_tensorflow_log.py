"""On logs that real TensorFlow writes."""

import gzip
import sys

import pytest

from memwatch.sources.logs.tensorflow_log import VARIABLES

PROGRAM = """
import sys
import tensorflow as tf

kept, x = [], tf.ones((4, 6))
square = tf.function(lambda a: tf.matmul(a, a, transpose_b=True))

def clean():
    square(x * 2)

def compiled():
    kept.append(square(x * 2))

def eager():
    kept.append(tf.add(x, x))

if __name__ == "__main__":
    for step in (clean, compiled):
        for _ in range(300):
            step()
        print("NEXT", file=sys.stderr, flush=True)
"""


@pytest.fixture(scope="module")
def parts(shared_project):
    """The log up to the end of the clean loop, the leaking loop's, and that of the exit."""
    done = shared_project.call(sys.executable, shared_project.write("p.py", PROGRAM), **VARIABLES)
    return done.stderr.split("NEXT\n")


def test_a_clean_loop_is_clean_though_its_inputs_stay(diagnose, parts):
    assert diagnose(parts[0]).verdict == "clean"


def test_kept_outputs_are_grouped_by_kernel_dtype_and_shape(diagnose, parts):
    result = diagnose(parts[1])
    group = result.log.groups[0]
    assert (result.verdict, result.signal) == ("leak", "device")
    assert group.what.startswith("MatMul, float32 [4, 4] on ")
    assert (group.count, group.bytes, group.released_at_end) == (300, 300 * 64, 0)
    assert '"MatMul"' in parts[1].splitlines()[group.first_line - 1]
    assert min(group.by_tenth) > 25


def test_a_leak_that_the_exit_frees_is_still_found(diagnose, parts):
    result = diagnose(parts[1] + parts[2])
    assert (result.verdict, result.log.groups[0].released_at_end) == ("leak", 300)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-16-le")),
        lambda text: "".join(
            f"2026-12-25T03:00:00Z \xff {line}\n" for line in text.splitlines()
        ).encode("latin-1"),
    ],
)
def test_how_it_was_saved_changes_nothing(diagnose, parts, saved):
    assert diagnose(saved(parts[1])) == diagnose(parts[1])


def test_a_torn_last_line_is_counted_and_not_misread(diagnose, parts):
    result = diagnose(parts[1].rstrip()[:-30])
    assert result.verdict == "leak"
    assert [o.count for o in result.log.oddities if o.kind == "unreadable"] == [1]


@pytest.mark.slow
def test_run_captures_the_log_and_counts_eager_outputs_that_have_no_line(shared_project, parts):
    counts = ("--epochs", 10, "--iterations", 20, "--no-explain")
    done = shared_project.run("p.py:compiled", "p.py:eager", "--tensor-log", *counts)
    compiled, eager = (result["log"]["groups"] for result in done.saved["results"])
    assert compiled[0]["count"] == 200
    assert [group["count"] for group in eager if group["bytes"] is None] == [200]
    assert "200, 12.5 KiB: MatMul, float32 [4, 4]" in done.stdout
