import asyncio
import json
import threading
import time

import pytest
import trace_format

import memwatch
from memwatch.agent.timeline import recorder
from memwatch.reports.trace_file import Timeline


@pytest.fixture
def traced(tmp_path):
    def traced(work):
        with memwatch.watch(trace=tmp_path / "trace.json") as job:
            work()
        events = trace_format.checked(json.loads((tmp_path / "trace.json").read_text()))
        return [event for event in events if event["ph"] == "X"], job.result.calls

    return traced


def test_a_span_changes_nothing_while_no_one_records():
    @memwatch.span("add")
    def add(a, b=1):
        """Adds."""
        return a + b

    assert (add(1, b=2), add.__name__, add.__doc__) == (3, "add", "Adds.")


def test_spans_nest_and_weigh_what_they_leave(traced):
    kept = []

    @memwatch.span("inner")
    def inner():
        kept.append(bytearray(5_000_000))
        raise KeyError

    def work():
        with memwatch.span('outer "<b>\n'):
            for _ in range(2):
                with pytest.raises(KeyError):
                    inner()

    _, (outer,) = traced(work)
    assert (outer.name, outer.count, outer.calls[0].count) == ('outer "<b>\n', 1, 2)
    assert outer.calls[0].bytes == pytest.approx(10_000_000, rel=0.05)


def test_each_thread_and_task_has_its_own_track(traced):
    together = threading.Barrier(2)

    @memwatch.span("thread")
    def on_thread():
        together.wait()

    @memwatch.span("task")
    async def in_task():
        await asyncio.sleep(0.01)

    async def tasks():
        await asyncio.gather(in_task(), in_task())

    def work():
        other = threading.Thread(target=on_thread)
        other.start()
        on_thread()
        other.join()
        asyncio.run(tasks())

    slices, calls = traced(work)
    assert len({event["tid"] for event in slices}) == 4
    assert [(call.name, call.count, call.calls) for call in calls] == [
        ("thread", 2, []),
        ("task", 2, []),
    ]


def test_a_hot_span_cannot_fill_the_disk(traced, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_OF_ONE_NAME", 5)
    slices, calls = traced(lambda: [memwatch.span(n)(int)() for n in ["hot"] * 50 + ["rare"]])
    assert len(slices) == 6
    assert [(call.name, call.partial) for call in calls] == [("hot", True), ("rare", False)]


def test_a_few_spans_are_each_weighed_even_where_a_reading_is_slow(tmp_path):
    readings = iter(range(4))
    writer = recorder.Recorder(tmp_path / "spool", lambda: time.sleep(0.01) or next(readings))
    for _ in range(2):
        writer.begin("load", "span")
        writer.end("load")
    writer.close()
    lines = (tmp_path / "spool").read_text().splitlines()
    assert len({json.loads(line)[2] for line in lines}) == 4


def test_a_killed_job_leaves_a_whole_trace(tmp_path):
    spool = tmp_path / "spool"
    writer = recorder.Recorder(spool, lambda: 0)
    writer.begin("open", "span")
    writer.begin("torn", "span")
    writer.close()
    spool.write_bytes(spool.read_bytes()[:-9])
    Timeline(spool, "job", 1).write(tmp_path / "trace.json")
    events = trace_format.checked(json.loads((tmp_path / "trace.json").read_text()))
    assert [(e["name"], e["args"]["unfinished"]) for e in events if e["ph"] == "X"] == [
        ("open", True)
    ]
