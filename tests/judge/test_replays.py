"""Samples that release 0.1.0 took of the corpus and the whole programs, with its verdicts.

A leak's rate is known only as well as that release measured it, so it may differ by a few percent.
"""

import gzip
import json
import tomllib
from pathlib import Path

import made
import msgspec
import pytest

from memwatch.judge.conclusion import conclude
from memwatch.model import SIGNALS, Cap, Sample
from memwatch.model.events import Capped, Ended, LoopStarted, Sampled
from memwatch.model.options import Options
from memwatch.session.opening import open_run
from memwatch.sources.steps import step_journal

REPLAYS = Path(__file__).parent.parent / "samples" / "replays"
CORPUS = json.loads(gzip.decompress((REPLAYS / "corpus.json.gz").read_bytes()))
PROGRAMS = json.loads((REPLAYS / "programs.json").read_text())


def assert_same_rate(result, saved):
    if result.verdict == "leak" and SIGNALS[result.signal].is_memory:
        assert result.bytes_per_iteration == pytest.approx(saved["bytes_per_iteration"], rel=0.05)


def test_the_replays_are_of_labelled_programs(repository):
    labels = tomllib.loads((repository / "benchmarks" / "corpus" / "labels.toml").read_text())
    assert len(CORPUS) == 67 and CORPUS.keys() <= labels.keys()


@pytest.mark.parametrize("name", CORPUS)
def test_a_step_keeps_its_verdict_and_its_rate(name):
    saved, options = CORPUS[name], Options(epochs=2000)
    journal = step_journal(name, options)
    journal.add(LoopStarted(1, "iteration", "calls", made.EXACT))
    for row in zip(*saved["samples"].values(), strict=True):
        sample = Sample(**dict(zip(saved["samples"], row, strict=True)))
        journal.add(Sampled(1, sample))
    journal.add(Capped(1, sample.iteration, msgspec.convert(saved["caps"], list[Cap])))
    journal.add(Ended(1))
    result = conclude(journal, options)
    assert (result.verdict, result.signal) == (saved["verdict"], saved["signal"])
    assert_same_rate(result, saved)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_program_keeps_its_verdict_and_its_rate(name):
    (result,), saved = open_run(REPLAYS / name).results, PROGRAMS[name]
    assert (result.verdict, result.unit) == (saved["verdict"], saved["unit"])
    assert_same_rate(result, saved)
