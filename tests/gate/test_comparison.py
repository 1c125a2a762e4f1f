import made
import pytest
from msgspec.structs import replace

from memwatch import save_run
from memwatch.gate.baselines import baseline_of
from memwatch.gate.comparison import Gate
from memwatch.gate.shards import merge
from memwatch.model import Diagnosis, Failure, Growth, Leak

MIB = 1 << 20


def compared(old, new, *, tolerance=None, margin=None):
    run = Gate(baseline_of(made.run(old)), margin).compare(made.run(new), tolerance)
    return run.exit_code, [change.kind for change in run.comparison.changes]


def leak(rate, *fingerprints, complete=True, **changes):
    leaks = [Leak(fingerprint=f, bytes_per_iteration=50, share=0.5) for f in fingerprints]
    return made.result(rate=rate, diagnosis=Diagnosis(leaks=leaks, complete=complete), **changes)


def test_an_unchanged_leak_passes_as_baselined_and_is_still_called_a_leak():
    (result,) = Gate(baseline_of(made.run(leak(1000)))).compare(made.run(leak(1000))).results
    assert (result.verdict, result.accepted, result.exit_code) == ("leak", "baselined", 0)


def test_a_new_leak_fails_and_a_fixed_one_is_reported():
    assert compared(made.result(), leak(64)) == (1, ["regression"])
    assert compared(leak(64), made.result()) == (0, ["fixed"])


def test_a_leak_that_a_short_run_could_not_see_is_not_called_fixed():
    assert compared(leak(64), made.result(detection_limit=500)) == (0, ["unchecked"])


def test_a_rate_must_rise_beyond_both_intervals_and_the_tolerance():
    assert compared(leak(1000), leak(1200)) == (1, ["regression"])
    assert compared(leak(1000), leak(1200), tolerance=200) == (0, [])
    assert compared(leak(1000, interval=(800, 1250)), leak(1200)) == (0, [])
    assert compared(leak(1000), leak(1200, interval=(990, 1400))) == (0, [])


def test_an_expected_leak_that_got_faster_is_no_longer_accepted():
    assert compared(leak(1000), leak(1500, accepted="expected")) == (1, ["regression"])


def test_what_one_baseline_accepted_another_does_not():
    assert compared(made.result(), leak(64, accepted="baselined")) == (1, ["regression"])


def test_a_new_signal_inside_a_baselined_leak_fails():
    files = Growth("descriptors", "descriptor", 0.1, (0.1, 0.1))
    assert compared(leak(1000), leak(1000, growth=[files])) == (1, ["regression"])


def test_a_longer_look_at_the_same_slow_leak_is_no_regression():
    python = Growth("python_heap", "byte", 250, (250, 250))
    glimpsed = leak(250, signal="python_heap", growth=[python], detection_limit=1500)
    assert compared(glimpsed, leak(1300, growth=[python])) == (0, [])
    assert compared(glimpsed, leak(9000, growth=[python])) == (1, ["regression"])


def test_a_new_fingerprint_fails_but_one_that_could_not_be_had_is_only_reported():
    assert compared(leak(1000, "a"), leak(1000, "a", "b")) == (1, ["regression"])
    assert compared(leak(1000, "a", "b"), leak(1000, "a")) == (0, [])
    assert compared(leak(1000, "a"), leak(1000, "b", complete=False)) == (0, ["unchecked"])
    assert compared(leak(1000, complete=False), leak(1000, "b")) == (0, ["unchecked"])


@pytest.mark.parametrize("size", ["bounded_bytes", "peak_bytes"])
def test_a_size_may_rise_by_the_margin(size):
    old, within, past = (made.result(verdict="bounded", **{size: n * MIB}) for n in (400, 480, 520))
    assert compared(old, within) == compared(old, past, margin=0.5) == (0, [])
    assert compared(old, past) == (1, ["regression"])


def test_errors_and_inconclusive_results_never_pass():
    crashed = made.result(verdict="error", failure=Failure("crash", "SIGSEGV"))
    assert compared(leak(1000), crashed) == (3, ["error"])
    assert compared(leak(1000), made.result(verdict="inconclusive")) == (4, ["inconclusive"])


def test_an_interrupted_run_never_passes():
    run = made.run(made.result())
    assert Gate(baseline_of(run)).compare(replace(run, interrupted=True)).exit_code == 4


def test_a_framework_that_was_not_loaded_matches_any_version(tmp_path):
    loaded, plain = made.run(made.result("a")), made.run(made.result("b"), tensorflow=None)
    for old, new in ((loaded, plain), (plain, loaded)):
        assert Gate(baseline_of(old)).compare(new).comparison.environment == []
    save_run(plain, tmp_path / "1.json")
    save_run(loaded, tmp_path / "2.json")
    assert merge(sorted(tmp_path.iterdir())).environment.tensorflow == "2.22.0"


def test_added_and_missing_scenarios_and_other_versions_are_named():
    gate = Gate(baseline_of(made.run(made.result("old"))))
    run = gate.compare(made.run(made.result("new"), tensorflow="2.23.0", allocator="tcmalloc"))
    assert [(c.kind, c.name) for c in run.comparison.changes] == [
        ("added", "new"),
        ("missing", "old"),
    ]
    assert run.comparison.environment == [
        "tensorflow 2.22.0 -> 2.23.0",
        "allocator glibc -> tcmalloc",
    ]
    assert run.exit_code == 0
