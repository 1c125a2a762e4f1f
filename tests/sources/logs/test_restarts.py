import random

import pytest

MIB = 1 << 20
UNIX = 1_773_478_800


def sawtooth(size, *, run=100, runs=15, pause=0, header="", more=lambda _: "", every=60):
    """`size` gives the MiB at each sample of a run, and `more` the other cells of a run."""
    noise = random.Random(0)
    return f"time,rss_mib{header}\n" + "".join(
        f"{UNIX + every * (n + pause * (n // run))},"
        f"{size(n % run) and size(n % run) + noise.uniform(-2, 2):.1f}{more(n // run)}\n"
        for n in range(run * runs - run // 2)
    )


def leaking(n):
    return 9000 + 60 * n


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (sawtooth(leaking, pause=3), {}),
        (sawtooth(leaking), {"limit": 15_000 * MIB}),
        (sawtooth(leaking, header=",limit_mib", more=lambda _: ",15000"), {}),
        (sawtooth(leaking, header=",pid", more=lambda run: f",{900 + run}"), {}),
        (sawtooth(leaking, header=",pod", more=lambda run: f",web-7d9f8c6b5d-x{run:04}"), {}),
        (sawtooth(lambda n: leaking(n) if n > 1 else 0), {}),
    ],
    ids=["gap", "given limit", "the file's limit", "pid", "pod", "zeros"],
)
def test_growth_between_restarts_is_a_leak(diagnose, text, options):
    result = diagnose(text, **options)
    assert (result.verdict, result.log.restarts) == ("leak", 14)
    assert result.summary.startswith("14 restarts")
    assert result.bytes_per_hour == pytest.approx(3600 * MIB, rel=0.01)


@pytest.mark.parametrize(("run", "runs"), [(100, 15), (900, 2), (60, 300), (3000, 8)])
def test_falls_that_may_be_flushes_are_inconclusive_and_counted(diagnose, run, runs):
    result = diagnose(sawtooth(lambda n: 9000 + 6000 * n / run, run=run, runs=runs))
    assert (result.verdict, result.log.falls, result.log.restarts) == ("inconclusive", runs - 1, 0)
    assert result.bytes_per_iteration == pytest.approx(6000 / run * MIB, rel=0.01)


def test_falls_that_thinning_may_hide_are_not_counted_as_all(diagnose):
    result = diagnose(sawtooth(lambda n: 9000 + 400 * n, run=15, runs=2000, pause=3))
    assert (result.verdict, result.summary[:9]) == ("leak", "at least ")


def test_the_forecast_starts_from_the_last_run(diagnose):
    result = diagnose(sawtooth(leaking, pause=3), limit=15_000 * MIB)
    assert result.forecast.seconds == pytest.approx(51 * 60, rel=0.1)


def test_a_count_that_starts_again_is_a_restart(diagnose):
    text = "epoch,rss_mib\n" + "".join(f"{n % 40},{leaking(n % 40)}\n" for n in range(120))
    result = diagnose(text)
    assert (result.verdict, result.log.restarts) == ("leak", 2)


@pytest.mark.parametrize(
    "text",
    [
        sawtooth(lambda n: min(4000, 100 + 300 * n), pause=3),
        sawtooth(lambda n: 4000 + 3000 * (n > 80)),
        sawtooth(lambda n: 4000 + 3000 * (n == 50)),
        sawtooth(lambda n: 1000 + 20 * n, every=0.1),
        sawtooth(lambda n: random.Random(n).uniform(2000, 4000), pause=3),
    ],
    ids=["restarts without growth", "validation", "spikes", "a quick buffer", "noise"],
)
def test_other_falls_raise_no_alarm(diagnose, text):
    assert diagnose(text).exit_code == 0


@pytest.mark.parametrize("rows", [10, 14, 40])
def test_a_spike_is_no_fall_in_a_short_curve_either(diagnose, rows):
    sizes = (1000 + 100 * n + 4000 * (n == rows // 2) for n in range(rows))
    result = diagnose("time,rss_mib\n" + "".join(f"{60 * n},{s}\n" for n, s in enumerate(sizes)))
    assert not result.log.falls


def test_a_leak_that_starts_with_a_new_process_is_found(diagnose):
    old = [f"{60 * n},1,2000" for n in range(900)]
    new = [f"{60 * (900 + n)},2,{1500 + 10 * n}" for n in range(200)]
    result = diagnose("\n".join(["time,pid,rss_mib", *old, *new]))
    assert (result.verdict, result.bytes_per_hour) == ("leak", pytest.approx(600 * MIB))
