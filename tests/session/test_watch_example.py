"""The MNIST convnet in examples/, watched and traced."""

import json

import pytest
import trace_format

SCRIPT = "examples/mnist_convnet.py"


@pytest.fixture(scope="module")
def leaking(shared_project, repository):
    shared_project.write(SCRIPT, (repository / SCRIPT).read_text())
    flags = ("--fail-on-leak", "--trace", "trace.json", "--trace-calls", "--report", "report")
    return shared_project.watch(*flags, SCRIPT, "--keep-predictions")


def test_the_leak_is_found_with_its_line_holder_rate_and_tolerance(leaking, shared_project):
    done, result = leaking
    assert (done.returncode, result["verdict"], result["unit"]) == (1, "leak", "epoch")
    assert result["bytes_per_iteration"] == pytest.approx(256 * 28 * 28 * 8, rel=0.05)
    assert result["job"]["bytes_per_step"] == pytest.approx(result["bytes_per_iteration"] / 3)
    assert result["tolerance"] == pytest.approx(0.01 * result["samples"][1]["rss"] / 14)
    assert result["diagnosis"]["sites"][0]["line"] == shared_project.line_of(SCRIPT, "pages.append")
    assert result["diagnosis"]["retained_by"][-1] == "pages"
    assert done.stdout.splitlines()[-1].startswith("accuracy")
    assert "memwatch" not in done.stdout
    assert (shared_project.folder / "report" / "index.html").exists()


def test_the_trace_has_epochs_batches_spans_calls_and_counters(leaking, shared_project):
    events = trace_format.checked(json.loads((shared_project.folder / "trace.json").read_text()))
    names = [event["name"].split()[0] for event in events if event["ph"] == "X"]
    assert [names.count(n) for n in ("fit", "epoch", "load", "Review.on_epoch_end")] == [
        1,
        14,
        1,
        14,
    ]
    assert names.count("batch") == 14 * 3 + 16  # and those of evaluate
    assert {event["name"] for event in events if event["ph"] == "C"} == {"live heap", "RSS"}


def test_the_terminal_shows_the_call_tree(leaking):
    done, result = leaking
    (main,) = result["calls"]
    load = main["calls"][0]
    assert (load["name"], load["calls"][0]["name"].split()[0]) == ("load data", "load_data")
    assert load["bytes"] >= 512 * 28 * 28 * 4
    assert ". . . Review.on_epoch_end (mnist_convnet.py:" in done.stderr


@pytest.mark.slow
def test_without_the_flag_it_is_no_leak(shared_project, leaking):
    done, result = shared_project.watch("--fail-on-leak", SCRIPT, "--epochs", "10")
    assert (done.returncode, result["iterations"]) == (0, 10)
    assert done.stderr.count("memwatch: ") == 1
