"""`memwatch status` on jobs that run, have ended, and were killed."""

import os
import signal
import time

import made
import pytest

from memwatch.session.status import read_status

MIB = 1 << 20


def recorded(path, rate, epochs=40):
    job = made.Job(path)
    job.loop("epoch", range(epochs), lambda epoch: rate * epoch, ends=False)
    return job


def standing(path):
    (status,) = read_status(path)
    return status.state, status.result.exit_code


@pytest.mark.parametrize(
    ("rate", "epochs", "running", "killed"), [(0, 40, 0, 3), (20 * MIB, 40, 1, 1), (0, 2, 4, 3)]
)
def test_a_job_runs_while_its_watcher_has_the_recording(tmp_path, rate, epochs, running, killed):
    path = tmp_path / "job.jsonl"
    job = recorded(path, rate, epochs)
    os.utime(path, (0, 0))  # however long it has been silent
    assert standing(path) == ("running", running)
    job.close()
    assert standing(path) == ("killed", killed)


def test_the_worst_of_several_jobs_gives_the_exit_code(project):
    ended, leaking = (recorded(project.folder / f"{n}.jsonl", n * MIB) for n in (0, 20))
    ended.result()
    ended.close()
    done = project.run("0.jsonl", "20.jsonl", command="status")
    assert (done.returncode, list(done.results)) == (1, ["job", "job (2)"])
    assert "with exit code 0" in done.stdout and "▁▁▂▂" in done.stdout
    assert "killed" not in done.stdout
    leaking.close()


def test_only_a_recording_has_a_status(project, repository):
    run = repository / "tests" / "samples" / "format-1-run.json"
    assert "is not a recording" in project.refusal("status", run)


def test_following_ends_with_3_when_the_job_is_killed_with_its_watcher(project):
    project.write("job.py", "import time; time.sleep(100)")
    recording = project.folder / "job.jsonl"
    with project.start("watch", "--name", "api", "--record", recording, "job.py") as watcher:
        try:
            while not (recording.exists() and '"sampled"' in recording.read_text()):
                assert watcher.poll() is None
                time.sleep(0.1)
            follower = project.start("status", "--follow", recording)
            assert "  api  " in follower.stdout.readline()
            assert any("running" in line for line in follower.stdout)
        finally:
            os.killpg(watcher.pid, signal.SIGKILL)
    with follower:
        assert "killed" in follower.stdout.read()
    assert follower.returncode == 3
