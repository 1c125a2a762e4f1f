"""A failure of memwatch itself never exits with 1, which means a leak."""

import os
import subprocess
import sys

import made
import pytest

from memwatch import save_run
from memwatch.judge.verdict import judge


@pytest.fixture
def report(project):
    save_run(made.run(made.result()), project.folder / "run.json")

    def report(output):
        command = [*project.command, "report", "run.json"]
        return subprocess.run(
            command, cwd=project.folder, stdout=output, stderr=subprocess.PIPE, text=True
        )

    return report


def test_a_full_disk_is_one_line(report, needed):
    with open(needed(os.path.exists("/dev/full") and "/dev/full", "/dev/full"), "w") as full:
        done = report(full)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        "memwatch: cannot write the output: No space left on device; "
        "free some space or send it elsewhere"
    ]


def test_a_closed_pipe_is_quiet(report):
    reading, writing = os.pipe()
    os.close(reading)
    done = report(writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (2, "")


@pytest.mark.parametrize("flags", [(), ("--verbose",)])
def test_a_library_that_cannot_load_has_a_traceback_only_on_request(project, flags):
    program = "import sys; sys.modules['numpy'] = None; from memwatch.cli import main; main()"
    done = project.call(sys.executable, "-c", program, "diagnose", "log", *flags)
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1].startswith("memwatch: cannot load a library")
    assert ("Traceback" in done.stderr) == bool(flags)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the limit")
@pytest.mark.parametrize("kib", [100_000, 130_000])
def test_a_small_address_space_is_never_a_leak(project, kib):
    limited = ("sh", "-c", f'ulimit -v {kib}; exec "$@"', "sh")
    project.write("flat.csv", "time,rss_mib\n" + "".join(f"{n},900\n" for n in range(50)))
    done = project.call(*limited, *project.command, "diagnose", "flat.csv")
    assert (done.returncode, len(done.stderr.splitlines())) in ((3, 1), (0, 0))


def test_a_run_of_many_epochs_is_summarised(project):
    samples = made.samples(made.even(10_000, 10), heap=lambda i: 64 * i)
    save_run(made.run(judge("step", samples, made.EXACT)), project.folder / "run.json")
    lines = project.memwatch("report", "run.json").stdout.splitlines()
    assert len(lines) < 25
    assert any(line.split()[:2] == ["8335-10000", "100,000"] for line in lines)
