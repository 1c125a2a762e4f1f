"""One job from the recordings of its hosts, and its report."""

import csv
import io
from xml.etree import ElementTree

import pytest
from made import EXACT, Job
from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import Failure
from memwatch.model.events import Ended, LoopStarted, ProcessStarted, Sampled
from memwatch.model.processes import Identity
from memwatch.reports.formats import FORMATS
from memwatch.reports.wording import plain_text
from memwatch.session.merging import merge_recordings, recordings_among

RANKS = 6


def node(folder, index, *, rate=0, size=0, clock=0, failure=None, host=None):
    """A launcher with two ranks. The second one has the rate and the size."""
    job, host = Job(folder / f"{index}.jsonl"), host or f"gpu-{index}"
    job.journal.started = replace(job.journal.started, calendar=1e9 + clock)
    job._rewrite()
    job.add(ProcessStarted(1, "main", identity=Identity(name="torchrun", is_daemon=True)))
    job.loop("second", range(101), lambda second: 0)
    for number in (1, 2):
        rank = 2 * index + number - 1
        who = Identity(name=f"rank {rank}", host=host, rank=rank, ranks=RANKS)
        job.add(ProcessStarted(1 + number, "train.py", parent=1, identity=who, process=number))
        job.add(LoopStarted(1, "batch", "batches", EXACT, process=number))
        for mark in range(0, 4001, 100):
            job.now, gain = mark / 40, (rate * mark + size) * (number == 2)
            job.add(Sampled(1, job.sample(gain, mark), process=number))
    job.add(Ended(100, 1 if failure else 0, failure))
    job.close()
    return folder / f"{index}.jsonl"


def merged(folder, exclude=(), **second):
    if not list(folder.iterdir()):
        for index in range(3):
            node(folder, index, **(second if index == 1 else {}))
    run = merge_recordings(recordings_among([folder]), exclude)
    return run, plain_text(run.results[0])


def test_level_ranks_pass_and_share_one_row(tmp_path):
    run, text = merged(tmp_path)
    assert (run.exit_code, run.results[0].notes) == (0, [])
    assert "clean: ranks 0-5 on 3 hosts" in text and "3 x torchrun" in text
    assert run.results[0].job.total_peak_bytes == 9 * 10**9


def test_the_rank_that_leaks_decides_and_is_pointed_out(tmp_path):
    run, text = merged(tmp_path, rate=50_000)
    assert run.exit_code == 1 and run.results[0].bytes_per_iteration == pytest.approx(50_000)
    assert "rank 3 on gpu-1 leaks, and 5 other ranks do not" in text
    assert "clean: ranks 0-2, 4-5" in text


def test_a_rank_that_is_far_larger_is_pointed_out(tmp_path):
    assert "rank 3 on gpu-1: up to 1.86 GiB of RSS, against 954" in merged(tmp_path, size=10**9)[1]


def test_an_excluded_rank_is_listed_and_decides_nothing(tmp_path):
    run, text = merged(tmp_path, ["rank 3", "nobody*"], rate=50_000)
    assert run.exit_code == 0 and "rank 3 (leak)" in text
    assert run.results[0].notes == ["--exclude nobody* matches no process"]


@pytest.mark.parametrize(("rate", "code"), [(0, 4), (50_000, 1)])
@pytest.mark.parametrize(
    ("damage", "note"),
    [
        (lambda path: path.unlink(), "no recording has ranks 4-5"),
        (lambda path: path.write_bytes(b""), "2.jsonl is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-400]), "is cut short"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"left", b"\0")), "be read"),
    ],
)
def test_a_lost_part_never_passes_and_hides_no_leak(tmp_path, damage, note, rate, code):
    merged(tmp_path, rate=rate)
    damage(tmp_path / "2.jsonl")
    run, text = merged(tmp_path)
    assert run.exit_code == code and note in text


def test_a_clock_that_is_off_gets_a_note_and_changes_nothing_else(tmp_path):
    run, text = merged(tmp_path, clock=-3600)
    assert run.exit_code == 0 and "the clock of 1.jsonl is up to 1" in text
    assert run.results[0].seconds == 100


def test_a_crash_on_one_node_is_in_the_first_line(tmp_path):
    run, text = merged(tmp_path, failure=Failure("exception", "ValueError: no data"))
    assert run.exit_code == 3 and "the job crashed (ValueError: no data)" in text.splitlines()[0]


def test_the_page_and_the_csv_have_every_process_as_text(tmp_path):
    run, _ = merged(tmp_path, host="=<b>")
    page = FORMATS["html"].render(run).decode()
    figures = ElementTree.fromstring(
        page[page.index('<div class="curves">') : page.rindex("</sec")]
    )
    assert [bool(line.get("points")) for line in figures.iter("polyline")] == [True] * 9
    assert "rank 3 on =&lt;b&gt;" in page
    rows = list(csv.DictReader(io.StringIO(FORMATS["processes"].render(run).decode())))
    assert [row["host"] for row in rows if row["rank"] == "3"] == ["'=<b>"] * 41


def test_what_cannot_be_one_job_is_refused(tmp_path):
    recording, saved = node(tmp_path, 0), tmp_path / "run.json"
    saved.write_text("{}")
    (tmp_path / "empty").mkdir()
    assert recordings_among([saved]) == []
    for paths, words in (
        ([recording, saved], "not both"),
        ([recording, tmp_path], "twice"),
        ([tmp_path / "empty"], "has no recording"),
        ([tmp_path / "lost.jsonl"], "lost.jsonl"),
    ):
        with pytest.raises(MemwatchError, match=words):
            merge_recordings(recordings_among(paths))
