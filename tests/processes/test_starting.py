import pytest

PROGRAM = """
import os, sys
with open("preloaded", "a") as file:
    print("tensorflow" in sys.modules, os.getppid(), file=file)
import tensorflow as tf

kept = []
large = tf.ones((512, 512))

def clean():
    tf.matmul(large, large)

def leaks():
    kept.append(tf.ones(1000))
"""
COUNTS = ("--epochs", 8, "--iterations", 50, "--no-explain")


@pytest.mark.slow
def test_forked_and_spawned_workers_agree(project):
    project.write("p.py", PROGRAM)
    forked, spawned = (
        project.run("p.py:clean", "p.py:leaks", *COUNTS, *flags).saved["results"]
        for flags in ((), ("--spawn",))
    )
    assert [r["verdict"] for r in forked] == [r["verdict"] for r in spawned] == ["clean", "leak"]
    assert abs(forked[1]["bytes_per_iteration"] / spawned[1]["bytes_per_iteration"] - 1) < 0.05
    starts = [line.split() for line in (project.folder / "preloaded").read_text().splitlines()]
    # The leaking step gets a second worker, which looks for a cap on its list.
    assert [preloaded for preloaded, _ in starts] == ["True"] * 3 + ["False"] * 3
    assert starts[0][1] == starts[1][1], "both forks come from one import"


@pytest.mark.slow
def test_a_file_may_configure_tensorflow_before_it_starts(project):
    project.write(
        "graph_mode.py",
        """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.compat.v1.disable_eager_execution()
        total, session = tf.add(1, 2), tf.compat.v1.Session()
        def step():
            assert session.run(total) == 3
        """,
    )
    project.write(
        "half.py",
        """
        import os, sys
        too_late = "tensorflow" in sys.modules
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
        def step():
            assert not too_late
        """,
    )
    done = project.run("graph_mode.py:step", "half.py:step", *COUNTS)
    assert [result["verdict"] for result in done.saved["results"]] == ["clean", "clean"]


def test_a_step_that_imports_no_framework_never_loads_one(project):
    check = "assert not {'tensorflow', 'keras'} & sys.modules.keys()"
    done = project.run("--setup", "import sys", "-c", check)
    assert [result["verdict"] for result in done.results.values()] == ["clean"]
    assert not done.saved["environment"].get("tensorflow")
