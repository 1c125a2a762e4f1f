"""Bounded sizes, against baselines of both formats."""

import made
import pytest
from msgspec.structs import replace

from memwatch.gate.baselines import Baseline, baseline_of
from memwatch.gate.comparison import Gate
from memwatch.model import BaselineEntry, Cap, Growth

MIB = 1 << 20
CLEAN = BaselineEntry(verdict="clean", peak_bytes=900 * MIB)
CLEAN_AND_GROWING = BaselineEntry(verdict="clean")
TOLERATED = {
    "tolerance": 100,
    "bytes_per_iteration": 50,
    "growth": [Growth("heap", "byte", 50, (49, 51))],
}


def gained(mib, swing=0, verdict="bounded", **changes):
    def heap(i):
        return MIB * (mib * min(1, max(0, i - 1000) / 9000) + swing * (i // 1000 % 5) / 4)

    samples = made.samples(made.even(40, 1000), heap=heap)
    size = mib * MIB if verdict == "bounded" else None
    facts = {"samples": samples, "iterations": 40_000, "bounded_bytes": size}
    return made.result(verdict=verdict, **facts | changes)


def against(entry, result):
    baseline = Baseline(environment=made.run().environment, scenarios={"step": entry})
    run = Gate(baseline).compare(made.run(result))
    return run.exit_code, [change.kind for change in run.comparison.changes]


def saved(result):
    return baseline_of(made.run(result)).scenarios["step"]


def test_a_size_that_format_1_did_not_store_is_unchecked():
    assert against(CLEAN_AND_GROWING, gained(100, **TOLERATED)) == (0, ["unchecked"])
    assert against(CLEAN, gained(100, swing=80)) == (0, ["unchecked"])


@pytest.mark.parametrize("swing", [0, 40])
def test_a_clean_entry_of_either_format_fails_on_a_new_cache(swing):
    for entry in (CLEAN, saved(gained(0, swing, "clean"))):
        assert against(entry, gained(100, swing)) == (1, ["regression"])


def test_format_2_stores_the_size_whatever_the_verdict():
    small = saved(gained(30, verdict="clean"))
    assert small.bounded_bytes == pytest.approx(30 * MIB, rel=0.01)
    assert against(small, gained(34)) == (0, [])
    assert against(saved(gained(100, **TOLERATED)), gained(200, **TOLERATED)) == (1, ["regression"])


def test_a_sawtooth_makes_a_size_uncertain():
    assert against(saved(gained(100, swing=60)), gained(150, swing=60)) == (0, [])
    assert against(saved(gained(100)), gained(150)) == (1, ["regression"])


def test_format_1_holds_the_size_of_the_caps_alone():
    cap = Cap(
        "cache", "deque", 5, limit=100, items_per_iteration=1, bytes_per_item=MIB, weighed=True
    )
    old = BaselineEntry(verdict="bounded", bounded_bytes=100 * MIB)
    assert against(old, gained(180, caps=[cap])) == (0, [])
    assert against(old, gained(180, caps=[replace(cap, limit=180)])) == (1, ["regression"])
    assert against(CLEAN_AND_GROWING, gained(100, caps=[cap], **TOLERATED)) == (1, ["regression"])
