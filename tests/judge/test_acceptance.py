import made
from msgspec.structs import replace

from memwatch.judge.acceptance import with_acceptance
from memwatch.model import Diagnosis, Expected, Failure, KnownLeak, Leak
from memwatch.model.options import Options

MARK = Expected(1000, "TensorFlow's")


def test_an_expected_leak_passes_up_to_twice_its_rate_unless_strict():
    def outcome(rate, **options):
        result = with_acceptance(made.result(rate=rate), MARK, Options(**options))
        return result.verdict, result.accepted, result.exit_code

    assert outcome(1900) == ("leak", "expected", 0)
    assert outcome(2100) == outcome(1000, strict=True) == ("leak", None, 1)


def test_a_mark_that_no_longer_holds_is_pointed_out():
    assert "did not here" in with_acceptance(made.result(), MARK, Options()).notes[-1]


def test_allow_known_needs_the_catalogue_to_explain_the_growth():
    def accepted(rate, fault="tensorflow"):
        known = KnownLeak(name="N", fault=fault, cause="", workaround="")
        leak = Leak(fingerprint="N:0", bytes_per_iteration=rate, share=1, known=known)
        result = made.result(rate=1000, diagnosis=Diagnosis(leaks=[leak]))
        return with_acceptance(result, None, Options(allow_known=True)).accepted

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
