import json
import random
import subprocess
from datetime import datetime, timedelta

import made
import pytest

from memwatch import MemwatchError
from memwatch.reports.samples_csv import render_csv

MIB = 1 << 20
START = datetime(2026, 2, 1, 20)
MINUTES = range(600)


def mib(minute):
    """30 MiB an hour."""
    return 1000.25 + minute / 2


def rows(header, row):
    return "\n".join([header, *(row(START + timedelta(minutes=m), m) for m in MINUTES)])


def mprof(size):
    return "CMDLINE python t.py\n" + "".join(
        f"MEM {size(m):.6f} {1.8e9 + 60 * m:.4f}\n" for m in MINUTES
    )


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


EXPORTS = {
    "mprof": mprof(mib),
    "mprof, decimal commas": mprof(mib).replace(".", ","),
    "mprof, in a child": "".join(
        f"MEM 50.0 {60 * m}.0\nCHLD 0 {mib(m) - 50} {60 * m}.1\n" for m in MINUTES
    ),
    "plain": rows("seconds,rss_mib", lambda _, m: f"{60 * m},{mib(m)}"),
    "minutes": rows("Time (min)\tCPU %\tMemory [MiB]", lambda _, m: f"{m}\t{m}\t{mib(m)}"),
    "milliseconds": rows(
        "timestamp,value", lambda t, m: f"{t.timestamp() * 1000:.0f},{mib(m) * MIB:.0f}"
    ),
    "dashboard": rows('sep=,\n"Time","trainer-7"', lambda t, m: f'{t},"{mib(m):,} MiB"'),
    "spreadsheet": rows(
        "Memory over time; night run\n\nZeit;Speicher (MiB)",
        lambda t, m: f"{t:%d.%m.%Y %H:%M};{european(mib(m))}",
    ),
    "month first": rows("Date,Memory MiB", lambda t, m: f"{t:%m/%d/%Y %I:%M:%S %p},{mib(m)}"),
    "clock alone": rows("time,rss MiB", lambda t, m: f"{t:%H:%M:%S},{mib(m)}"),
    "gaps": rows(
        "time,rss MiB", lambda t, m: f"{t.isoformat()}Z,{'N/A' if m % 7 == 3 else mib(m)}"
    ),
    "newest first": "time,rss MiB\n" + "".join(f"{60 * m},{mib(m)}\n" for m in reversed(MINUTES)),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_rate(diagnose, export):
    result = diagnose(EXPORTS[export])
    assert (result.verdict, result.signal) == ("leak", "rss")
    assert result.bytes_per_hour == pytest.approx(30 * MIB, rel=0.005)


@pytest.mark.parametrize(
    ("size", "verdict"),
    [
        (lambda m: 1000 + random.Random(m).uniform(0, 14), "clean"),
        (lambda m: 1000 + 5 * (m % 40), "clean"),
        (lambda m: min(1000, 10 + 50 * m), "bounded"),
        (lambda m: mib(m) if m < 597 else 12, "leak"),
        (lambda m: 500 + 5 * (m % 450), "leak"),
        (lambda m: 500 + 20 * (m % 130), "inconclusive"),
    ],
    ids=["noise", "sawtooth", "start-up", "exit", "one restart", "restarts"],
)
def test_shapes(diagnose, size, verdict):
    assert diagnose(mprof(size)).verdict == verdict


def test_each_pod_gets_its_own_verdict(diagnose):
    text = rows("time,pod,memory_mib,limit_mib", lambda t, m: f"{t},a,{mib(m)},9\n{t},b,900,9")
    verdicts = {result.name: result.verdict for result in diagnose(text)}
    assert verdicts == {"log:a memory_mib": "leak", "log:b memory_mib": "clean"}


def test_our_own_csv_gives_the_verdicts_of_its_run(diagnose):
    run = made.run(made.result("=a", 64), made.result("b"))
    outcomes = [(r.name, r.verdict, r.bytes_per_iteration) for r in diagnose(render_csv(run))]
    assert outcomes == [("=a", "leak", 64), ("b", "clean", 0)]


def test_what_a_file_leaves_open_is_asked_for(diagnose):
    text = rows("time,a,b", lambda _, m: f"{60 * m},1,{mib(m)}")
    with pytest.raises(MemwatchError, match="choose one of a, b with --column"):
        diagnose(text)
    with pytest.raises(MemwatchError, match="--unit"):
        diagnose(text, column="b")
    assert diagnose(text, column="b", unit=MIB).bytes_per_hour == pytest.approx(30 * MIB)


def test_the_command_reads_standard_input_and_forecasts(project):
    arguments = ["diagnose", "-", "--limit", "2GiB", "--report", "out"]
    done = subprocess.run(
        [*project.command, *arguments],
        input=mprof(mib),
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    (result,) = json.loads((project.folder / "out/run.json").read_text())["results"]
    assert done.returncode == 1
    assert result["forecast"]["seconds"] == pytest.approx((2048 - mib(599)) / 30 * 3600, rel=0.005)
    assert "the limit (2 GiB) is reached 24 h 5" in done.stdout
    assert (project.folder / "out/standard_input.png").stat().st_size


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"Epoch 1/10\nloss: 0.1, time: 3 s\n", "no line that memwatch knows"),
        (b"time,rss MiB\n", "no line that memwatch knows"),
        (b"time,rss MiB\n1,2\n" + b"noon,lots\n" * 9, "line 3: this and 8 more rows"),
        (b"fine\n" + b"x" * 2_000_000, "line 2: it is over 1,048,576 characters"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b", "damaged gzip"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_judged_is_an_error(project, content, words):
    (project.folder / "log").write_bytes(content)
    assert words in project.refusal("diagnose", "log")
