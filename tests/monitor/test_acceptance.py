import made
from msgspec.structs import replace

from memwatch import ExpectedLeak
from memwatch.model import Diagnosis, Failure, KnownLeak, Leak
from memwatch.monitor import acceptance
from memwatch.monitor.settings import Settings

MARK = ExpectedLeak("1KB", "TensorFlow's")


def test_an_expected_leak_passes_up_to_twice_its_rate_unless_strict():
    def outcome(rate, **settings):
        result = acceptance.with_expectation(made.result(rate=rate), MARK, Settings(**settings))
        return result.verdict, result.accepted, result.exit_code

    assert outcome(1900) == ("leak", "expected", 0)
    assert outcome(2100) == outcome(1000, strict=True) == ("leak", None, 1)


def test_a_mark_that_no_longer_holds_is_pointed_out():
    assert "did not here" in acceptance.with_expectation(made.result(), MARK, Settings()).notes[-1]


def test_allow_known_needs_the_catalogue_to_explain_the_growth():
    def accepted(rate, fault="tensorflow"):
        known = KnownLeak(name="N", fault=fault, cause="", workaround="")
        leak = Leak(fingerprint="N:0", bytes_per_iteration=rate, share=1, known=known)
        result = made.result(rate=1000, diagnosis=Diagnosis(leaks=[leak]))
        return acceptance.with_catalogue(result, Settings(allow_known=True)).accepted

    assert [accepted(950), accepted(400), accepted(950, "usage")] == ["catalogued", None, None]


def test_exit_codes_take_precedence_in_the_stated_order():
    unreadable = made.result(verdict="error", failure=Failure("target", ""))
    crashed = replace(unreadable, failure=Failure("crash", ""))
    results = [
        made.result(),
        made.result(verdict="inconclusive"),
        crashed,
        made.result(rate=9),
        unreadable,
    ]
    assert [made.run(*results[:count]).exit_code for count in range(1, 6)] == [0, 4, 3, 1, 2]
