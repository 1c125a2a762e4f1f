"""One curve, written in many ways, has one verdict and one rate."""

import csv
import gzip
import io
import random
from datetime import UTC, datetime, timedelta

import made
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from memwatch import MemwatchError
from memwatch.judge.verdict import judge
from memwatch.reports.samples_csv import render_csv

MIB = 1 << 20
# It passes midnight, into a day that reads as a month too.
START = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
DATE_FORMS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.%f+01:00",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M",
    "%d/%m/%y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %b %Y %H:%M:%S",
    "%d-%b-%y %H:%M",
    "%B %d, %Y at %I:%M %p",
    "%a %b %d %H:%M:%S CET %Y",
    "%a, %d %b %Y %H:%M:%S +0000",
    "%b %d %H:%M:%S",
    "%d/%b/%Y:%H:%M:%S +0100",
    "%Y%m%d%H%M%S",
    "%Y-%m-%d_%H:%M:%S",
    "%H:%M:%S",
]
TIMES = {
    **{form: ("Time", lambda t, form=form: t.strftime(form)) for form in DATE_FORMS},
    "Unix": ("timestamp", lambda t: int(t.timestamp())),
    "Unix in ms": ("ts", lambda t: int(t.timestamp() * 1000)),
    "day numbers": ("Zeit", lambda t: round(t.timestamp() / 86_400 + 25_569, 10)),
    "hours": ("elapsed (h)", lambda t: round((t - START) / timedelta(hours=1), 6)),
    "with a unit": ("uptime", lambda t: f"{(t - START).seconds}s"),
    "timedelta": ("elapsed", lambda t: str(t - START + timedelta(hours=23, minutes=40))),
}
SIZES = {
    "MiB": ("rss_mib", lambda size: round(size / MIB, 2)),
    "MB": ("Mémoire (MB)", lambda size: round(size / 1e6, 1)),
    "camel case": ("memoryUsedGiB", lambda size: round(size / 2**30, 5)),
    "bytes": ("memory_bytes", int),
    "bare bytes": ("rss", int),
    "bare KiB": ("rss", lambda size: int(size / 1024)),
    "in cells": ("web-0", lambda size: f"{size / 1024:.0f}Ki"),
}
NUMBERS = {
    "plain": str,
    "grouped": lambda number: f"{number:,}",
    "decimal comma": lambda number: str(number).replace(".", ","),
    "German": lambda number: f"{number:,}".translate(str.maketrans(",.", ".,")),
    "French": lambda number: f"{number:,}".translate(str.maketrans(",.", "\xa0,")),
}


def written(time, size, numbers, delimiter, ending, titled, backwards, slope):
    (time_title, time_of), (size_title, size_of) = TIMES[time], SIZES[size]
    rows = []
    for n in range(60):
        level = (1200 + slope * n + random.Random(n).uniform(-1, 1)) * MIB
        cells = time_of(START + timedelta(minutes=n)), size_of(level)
        rows.append([cell if isinstance(cell, str) else NUMBERS[numbers](cell) for cell in cells])
    titles = [["Memory over time"], ["Exported", "2026-03-02 08:00"], []] * titled
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending)
    writer.writerows([*titles, [time_title, size_title], *rows[:: -1 if backwards else 1]])
    return text.getvalue()


@settings(max_examples=120, phases=[Phase.generate])
@given(
    spelling=st.tuples(
        *(st.sampled_from(list(kind)) for kind in (TIMES, SIZES, NUMBERS, ",;\t")),
        st.sampled_from(["\n", "\r\n", "\r"]),
        st.booleans(),
        st.booleans(),
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    packed=st.sampled_from([bytes, gzip.compress]),
    slope=st.sampled_from([0, 10]),
)
def test_every_spelling_gives_the_same_verdict_and_rate(
    diagnose, spelling, encoding, packed, slope
):
    content = packed(written(*spelling, slope).encode(encoding))
    if spelling[1] == "bare KiB":
        with pytest.raises(MemwatchError, match="does not say what unit"):
            diagnose(content)
    result = diagnose(content, unit=1024 if spelling[1] == "bare KiB" else None)
    assert result.verdict == ("leak" if slope else "clean")
    assert result.bytes_per_hour == pytest.approx(60 * slope * MIB, abs=6 * MIB)
    assert result.log.curve.seconds == pytest.approx(59 * 60, abs=1)


@pytest.mark.parametrize("form", TIMES)
def test_each_spelling_of_time_gives_the_same_span(diagnose, form):
    result = diagnose(written(form, "MiB", "plain", ",", "\n", False, False, 10))
    assert result.log.curve.seconds == pytest.approx(59 * 60, abs=1)


@pytest.mark.parametrize("shift", range(3))
def test_a_character_at_the_end_of_the_first_block_does_not_change_the_encoding(diagnose, shift):
    rows = "".join(f"{n},{'訓練' * 200},900\n" for n in range(60))
    assert diagnose(f"{' ' * shift}time,pod,rss_mib\n{rows}").log.curve.series == "訓練" * 200


def test_a_gzip_file_that_expands_without_end_is_refused(diagnose):
    with pytest.raises(MemwatchError, match="over 500 times its size"):
        diagnose(gzip.compress((b"." * 9_999 + b"\n") * 100) * 40)


@pytest.mark.parametrize("epochs", [1_000, 13_000])
def test_the_samples_of_a_long_run_give_its_verdict(diagnose, epochs):
    result = judge("step", made.samples(made.even(epochs, 10), heap=lambda i: 64 * i), made.EXACT)
    again = diagnose(render_csv(made.run(result)))
    assert (again.verdict, again.bytes_per_iteration) == ("leak", 64)
    assert again.iterations == result.iterations


def test_the_samples_of_a_curve_give_its_verdict(diagnose):
    result = diagnose(written("Unix", "MiB", "plain", ",", "\n", False, False, 10))
    again = diagnose(render_csv(made.run(result)))
    assert (again.verdict, again.bytes_per_hour) == ("leak", result.bytes_per_hour)
