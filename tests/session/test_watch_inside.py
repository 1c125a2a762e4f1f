"""The callback and the context manager."""

import json
import sys
import time

import pytest
import trace_format

import memwatch

FIT = """
    import gc, json, keras, numpy as np, psutil, tensorflow as tf
    import memwatch

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x = np.ones((256, 4), "float32")
    kept = []

    class Keep(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            kept.append(np.ones(1 << 19))

    def fit(epochs, *callbacks, **options):
        watch = memwatch.WatchCallback(**options)
        history = model.fit(x, x[:, :1], epochs=epochs, callbacks=[*callbacks, watch], verbose=0)
        return watch, len(history.epoch)

    level, _ = fit(12, log_dir="logs")
    short, _ = fit(1)
    again = memwatch.WatchCallback()
    for _ in range(5):
        model.fit(x, x[:, :1], callbacks=[again], verbose=0)
    gc.collect()
    watches = sum(type(value).__name__ == "LocalWatch" for value in gc.get_objects())
    long_epochs = memwatch.WatchCallback()
    model.fit(np.ones((3000, 4)), np.ones((3000, 1)), 2, 2, callbacks=[long_epochs], verbose=0)
    limit = psutil.Process().memory_info().rss + (400 << 20)
    leak, epochs = fit(5000, Keep(), limit=limit, checkpoint="last.keras", trace="trace.json")
    (events,) = tf.io.gfile.glob("logs/*tfevents*")
    print(json.dumps({
        "verdicts": [watch.result.verdict for watch in (level, short, leak)],
        "watches": watches,
        "long epochs": [long_epochs.result.verdict, long_epochs.result.unit],
        "short": short.result.summary,
        "line": leak.result.diagnosis.sites[0].line,
        "epochs": epochs,
        "forecast": leak.result.forecast.iteration,
        "under": psutil.Process().memory_info().rss < limit,
        "saved": len(keras.saving.load_model("last.keras").weights),
        "page": leak._repr_html_(),
        "scalars": [
            (event.step, value.simple_value)
            for event in tf.compat.v1.train.summary_iterator(events)
            for value in event.summary.value if value.tag == "memwatch/heap"
        ],
    }))
"""
LOOP = """
    import collections, json, os, resource, signal, sys, time
    import memwatch

    def run(keep, steps, **options):
        with memwatch.watch(steps=steps, **options) as job:
            for done in range(steps):
                keep(b"x" * (20_000 + done % 2))
                time.sleep(0.001)
                job.step()
        return job.result, done

    history, recent = [], collections.deque(maxlen=100_000)
    leak, _ = run(history.append, 2500)
    capped, _ = run(recent.append, 1500)
    stopped, done = run(history.append, 10**6, explain=False, stop_before_limit=True,
                        limit=capped.samples[-1].rss + (30 << 20))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))  # a disk that fills
    full, finished = run(len, 700, record="full.jsonl")
    print(json.dumps({
        "verdicts": [result.verdict for result in (leak, capped, full)],
        "rate": leak.bytes_per_iteration,
        "holder": leak.diagnosis.retained_by,
        "cap": capped.caps[0].limit,
        "stopped": [done, *stopped.notes],
        "full": [finished, *full.notes],
        "tensorflow": "tensorflow" in sys.modules,
    }))
"""


def ran(project, source):
    done = project.call(sys.executable, project.write("job.py", source))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"errors": done.stderr, "job": project}


@pytest.fixture(scope="module")
def fitted(shared_project):
    seen = ran(shared_project, FIT)
    return seen | {"expected line": shared_project.line_of("job.py", "kept.append")}


@pytest.fixture(scope="module")
def looped(shared_project):
    return ran(shared_project, LOOP)


@pytest.mark.slow
def test_the_callback_judges_each_fit_and_names_the_line(fitted):
    assert fitted["verdicts"] == ["clean", "inconclusive", "leak"]
    assert fitted["short"] == "too short to judge: 1 epoch"
    assert fitted["line"] == fitted["expected line"]


@pytest.mark.slow
def test_the_callback_keeps_only_its_latest_watch(fitted):
    assert fitted["watches"] == 3  # one for each callback so far


@pytest.mark.slow
def test_two_long_epochs_are_judged_by_their_batches(fitted):
    assert fitted["long epochs"] == ["clean", "batch"]


def test_watching_does_not_leak(project):
    project.write(
        "own.py",
        """
        import memwatch

        def step():
            with memwatch.watch(explain=False) as job:
                job.step()
        """,
    )
    (result,) = project.run("own.py:step", "--budget", "8").results.values()
    assert result["verdict"] in ("clean", "bounded"), result["summary"]


def test_without_room_for_a_copy_it_does_less_and_says_so(monkeypatch):
    monkeypatch.setattr("memwatch.agent.job.live_explainer.why_no_copy", lambda _: "it is full")
    kept = []
    with memwatch.watch(steps=1500, tolerance="1KB") as job:
        for _ in range(1500):
            kept.append(bytes(20_000))
            time.sleep(0.002)
            job.step()
    diagnosis = job.result.diagnosis
    assert "kept.append" in diagnosis.sites[0].source and not diagnosis.complete
    assert any(gap.endswith("because it is full") for gap in diagnosis.missing)


@pytest.mark.slow
def test_the_callback_forecasts_then_saves_and_stops_short_of_the_limit(fitted):
    assert " of 5,000" in fitted["errors"]
    assert fitted["under"] and fitted["saved"] == 2
    assert 30 < fitted["epochs"] <= fitted["forecast"] < 150


@pytest.mark.slow
def test_the_callback_writes_scalars_and_a_trace(fitted):
    steps, sizes = zip(*fitted["scalars"], strict=True)
    assert steps == tuple(range(12)) and min(sizes) > 50e6
    events = trace_format.checked(json.loads((fitted["job"].folder / "trace.json").read_text()))
    assert sum(event["name"] == "epoch" for event in events) == fitted["epochs"]


@pytest.mark.slow
def test_a_result_displays_in_a_notebook(fitted):
    assert "data:image/svg+xml" in fitted["page"]
    assert "kept.append(np.ones(1 &lt;&lt; 19))" in fitted["page"]


def test_a_custom_loop_tells_a_leak_from_a_capped_buffer(looped):
    assert looped["verdicts"][:2] == ["leak", "bounded"]
    assert looped["rate"] == pytest.approx(20_000, rel=0.05)
    assert (looped["holder"][-1], looped["cap"]) == ("history", 100_000)
    assert not looped["tensorflow"]


def test_a_stop_ends_the_block_and_the_program_goes_on(looped):
    done, *notes = looped["stopped"]
    assert 0 < done < 3000 and any("before it reached the" in note for note in notes)


def test_a_full_disk_costs_only_the_recording(looped):
    finished, *notes = looped["full"]
    assert (finished, looped["verdicts"][2]) == (699, "clean")
    assert any("the recording fell behind" in note for note in notes)


def test_a_fault_of_ours_ends_the_watching_and_not_the_job(monkeypatch, capsys):
    with memwatch.watch() as job:
        monkeypatch.setattr("memwatch.agent.job.agent.take_sample", None)
        for _ in range(50):
            job.step()
    assert capsys.readouterr().err.count("watching ended early") == 1
    assert job.result.verdict == "inconclusive"


def test_a_watch_that_failed_late_is_not_clean(monkeypatch, manual_clock):
    with memwatch.watch(explain=False) as job:
        for done in range(300):
            if done == 200:
                assert job.result.verdict == "clean"
                monkeypatch.setattr("memwatch.agent.job.agent.take_sample", None)
            manual_clock.sleep(1)
            job.step()
    assert job.result.verdict == "inconclusive"


def test_an_exception_passes_through_and_is_in_the_result():
    with pytest.raises(KeyError), memwatch.watch() as job:
        raise KeyError("mine")
    assert job.result.failure.cause == "KeyError: 'mine'"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: memwatch.watch().step(),
        lambda: memwatch.watch(limit="plenty"),
        lambda: memwatch.watch(steps=2.5),
        lambda: memwatch.span(len),
    ],
)
def test_misuse_gets_one_line(misuse):
    with pytest.raises(memwatch.MemwatchError, match=r"^[^\n]+; [^\n]+$"):
        misuse()
