"""Every command gets its verdict from `conclude`, so one series gets one verdict."""

import ast
import contextlib
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import memwatch
from memwatch.judge.conclusion import conclude
from memwatch.judge.rate import fit_rate
from memwatch.judge.stopping import StoppingRule
from memwatch.model import Environment, Sample
from memwatch.model.events import Ended, LoopEnded, LoopStarted, Sampled, Soaked, Started
from memwatch.model.options import Options
from memwatch.session.job import JobSession
from memwatch.session.recording import Recording
from memwatch.sources.outside import OUTSIDE
from memwatch.sources.steps import StepSource, step_journal

MIB = 1 << 20
EPOCHS, EPOCH_SECONDS = 200, 60
OPTIONS = Options(epochs=EPOCHS, iterations=EPOCH_SECONDS, explain=False)
SERIES = {
    "level": ("clean", lambda epoch: 0),
    "line": ("leak", lambda epoch: 3 * epoch),
    "late": ("leak", lambda epoch: 5 * max(0, epoch - 150)),
    "cache": ("bounded", lambda epoch: 5 * min(epoch, 50)),
    "slowing": ("inconclusive", lambda epoch: 100 * math.log(1 + epoch)),
}


def samples_of(mib):
    sizes = [int((1000 + mib(epoch)) * MIB) for epoch in range(EPOCHS + 1)]
    return [
        Sample(iteration=EPOCH_SECONDS * n, seconds=EPOCH_SECONDS * n, rss=size, heap=size)
        for n, size in enumerate(sizes)
    ]


def as_run(samples):
    step = SimpleNamespace(
        instrument=OUTSIDE,
        advance=lambda iterations, seconds: iterations,
        sample=iter(samples).__next__,
        not_counted=contextlib.nullcontext,
    )
    journal = step_journal("series", OPTIONS)
    StepSource(step, journal, StoppingRule(20, 0, 1 << 40, None), OPTIONS).run()
    return conclude(journal, OPTIONS)


def as_job(samples, unit, *more):
    started = Started.of("job", "series", OPTIONS, Environment(python="3"))
    session = JobSession(Recording(started, None), OPTIONS)
    loop = [LoopStarted(1, unit, "loop", OUTSIDE), *(Sampled(1, s) for s in samples), LoopEnded(1)]
    for event in [*loop, *more, Ended(samples[-1].seconds, 0)]:
        session.handle(event)
    return session.run().results[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", SERIES)
def test_a_series_gets_one_verdict_from_run_watch_soak_and_a_csv_file(project, name):
    expected, mib = SERIES[name]
    samples = samples_of(mib)
    rows = "".join(f"{sample.seconds},{sample.rss}\n" for sample in samples)
    project.write("series.csv", f"seconds,rss_bytes\n{rows}")
    project.memwatch("diagnose", "series.csv", "--json", "out.json")
    results = {
        "run": as_run(samples),
        "watch": as_job(samples, "call"),
        "soak": as_job(samples, "step", Soaked(None, None)),
        "csv": memwatch.load_run(project.folder / "out.json").results[0],
    }
    assert {source: r.verdict for source, r in results.items()} == dict.fromkeys(results, expected)
    if expected == "leak":
        rates = [result.bytes_per_hour for result in results.values()]
        assert max(rates) == pytest.approx(min(rates), rel=0.02)


def test_only_the_judge_assigns_a_verdict():
    package = Path(memwatch.__file__).parent

    def assigns(file):
        calls = (n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Call))
        values = (word.value for call in calls for word in call.keywords if word.arg == "verdict")
        # Copying one, as a baseline does, is not assigning it.
        return any(".verdict" not in ast.unparse(value) for value in values)

    files = {file.relative_to(package) for file in package.rglob("*.py") if assigns(file)}
    assert {file.parts[0] for file in files} == {"judge"}, files


@given(st.lists(st.integers(0, 50), min_size=3, max_size=40).filter(lambda y: len(set(y)) > 1))
def test_the_slope_is_that_of_scipy_and_its_error_is_no_smaller(values):
    y = np.array(values, float)
    x = np.arange(len(y)) ** 1.5
    ours, theirs = fit_rate(x, y), stats.linregress(x, y)
    assert ours.value == pytest.approx(theirs.slope)
    assert ours.error >= theirs.stderr - 1e-6
