"""Samples that release 0.1.0 took of the corpus and the whole programs, with its verdicts."""

import gzip
import json
import tomllib
from pathlib import Path

import made
import msgspec
import pytest

from memwatch.judge.conclusion import conclude
from memwatch.model import Cap, Sample
from memwatch.model.events import Capped, Ended, LoopStarted, Sampled
from memwatch.model.options import Options
from memwatch.session.opening import open_run
from memwatch.sources.steps import step_journal

REPLAYS = Path(__file__).parent.parent / "samples" / "replays"
CORPUS = json.loads(gzip.decompress((REPLAYS / "corpus.json.gz").read_bytes()))
PROGRAMS = json.loads((REPLAYS / "programs.json").read_text())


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
    assert result.bytes_per_iteration == pytest.approx(saved["bytes_per_iteration"], abs=0.001)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_program_keeps_its_verdict_and_its_rate(name):
    (result,), saved = open_run(REPLAYS / name).results, PROGRAMS[name]
    assert (result.verdict, result.unit) == (saved["verdict"], saved["unit"])
    assert result.bytes_per_iteration == pytest.approx(saved["bytes_per_iteration"])
