import made
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwatch.errors import MemwatchError
from memwatch.judge.conclusion import conclude
from memwatch.model.storage import load_run
from memwatch.session.opening import open_run


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    job = made.Job(tmp_path_factory.mktemp("recording") / "job.jsonl")
    job.loop("epoch", range(12), lambda epoch: 5e6 * epoch)
    return job.path


@given(share=st.floats(0, 1))
def test_it_opens_wherever_a_kill_cut_it(recorded, share):
    whole = recorded.read_bytes()
    header = whole.index(b"\n")
    cut = whole[: header + int(share * (len(whole) - header))]
    (torn := recorded.with_name("torn.jsonl")).write_bytes(cut)
    (result,) = open_run(torn).results
    whole_lines = cut[: cut.rfind(b"\n") + 1]
    assert len(result.samples) - whole_lines.count(b'"sampled"') in (0, 1)
    assert result.verdict == "leak" or len(result.samples) < 6


def test_a_week_of_samples_stays_small_and_reads_back_the_same(tmp_path):
    job = made.Job(tmp_path / "week.jsonl")
    job.loop("step", range(0, 7 * 86400, 30), lambda step: 100 * step)
    (result,) = open_run(job.path).results
    assert job.path.stat().st_size < 300_000 and len(result.samples) <= 400
    assert result == conclude(job.journal, job.options)
    assert result.bytes_per_iteration == pytest.approx(100)


def test_it_catches_up_after_a_failed_write(tmp_path):
    job = made.Job(tmp_path / "job.jsonl")
    job.path.unlink()
    job.path.mkdir()
    job.loop("epoch", range(5), lambda _: 0)
    job.path.rmdir()
    job.loop("epoch", range(30), lambda _: 0)
    (result,) = open_run(job.path).results
    assert len(result.samples) == 30 and "fell behind" in result.notes[0]


@pytest.mark.parametrize(
    ("damage", "way_out"),
    [
        (lambda text: text.replace('"iteration":3', '"iteration":"'), "line 7"),
        (lambda text: text.replace('"format":3', '"format":4'), "upgrade it"),
        (lambda text: text.partition("\n")[2], "lost its first line"),
    ],
)
def test_other_damage_is_refused(recorded, tmp_path, damage, way_out):
    (tmp_path / "damaged").write_text(damage(recorded.read_text()))
    with pytest.raises(MemwatchError, match=way_out):
        open_run(tmp_path / "damaged")


def test_a_command_that_takes_runs_says_how_to_get_one(recorded):
    with pytest.raises(MemwatchError, match="memwatch report --json"):
        load_run(recorded)


def test_format_1_opens(repository):
    (result,) = open_run(repository / "tests" / "samples" / "format-1-recording.jsonl").results
    assert (result.verdict, result.unit, result.iterations) == ("leak", "epoch", 14)
    assert result.diagnosis.retained_by[-1] == "pages"


def test_format_2_opens(repository):
    (result,) = open_run(repository / "tests" / "samples" / "format-2-recording.jsonl").results
    assert (result.verdict, result.unit, result.iterations) == ("leak", "task", 489)
    assert result.diagnosis.retained_by[-1] == "kept"
    assert sorted(process.verdict for process in result.processes) == ["clean", "leak"]


def test_a_second_watcher_is_refused_until_the_first_has_finished(tmp_path):
    first = made.Job(tmp_path / "job.jsonl")
    first.loop("step", range(1500), lambda _: 0)  # long enough for the file to be replaced
    with pytest.raises(MemwatchError, match="another watcher is recording"):
        made.Job(first.path)
    assert open_run(first.path).results[0].iterations == 1499
    first.close()
    made.Job(tmp_path / "job.jsonl").close()


def test_format_3_opens(repository):
    (result,) = open_run(repository / "tests" / "samples" / "format-3-recording.jsonl").results
    assert (result.verdict, result.unit, result.iterations) == ("leak", "second", 44)
    assert result.diagnosis.retained_by[-1] == "kept", "the cause of its second stretch"
    assert any(sample.is_traced for sample in result.samples)
