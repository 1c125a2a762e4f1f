"""`attribute` on evidence that is written down, so that no job has to run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwatch.channel import decode_line, encode_line
from memwatch.explain import fingerprints
from memwatch.explain.allocations import Allocation
from memwatch.explain.attribution import attribute
from memwatch.explain.evidence import Evidence, HolderEvidence, HolderTrial, Resource
from memwatch.explain.remedies import next_holder_trial
from memwatch.model import Holder, Package, Remedy, Site

SITES = [
    (("a.py", n), Site(file="a.py", line=n, bytes_per_iteration=0, source=f"f{n}()"))
    for n in range(1, 6)
]


def at(line, rate, *, small=False):
    return Allocation(rate, 1, (("a.py", line),), small_object=small, line=("a.py", line))


def held(name, weight, *lines, library=None, **more):
    holder = Holder(
        path=["a", name],
        expression=f"a.{name}",
        kind="list",
        items_per_iteration=1,
        library=library,
    )
    lines = tuple(("a.py", line) for line in lines)
    return HolderEvidence(
        holder=holder, digest=name, weight=weight, lines=lines, can_empty=True, **more
    )


def tried(name, outcome, left, share=1.0):
    remedy = Remedy(name="empty_holder", outcome=outcome, bytes_per_iteration=left)
    return HolderTrial((f"a.{name}",), share, remedy)


def evidence(rate, signal="heap", **found):
    return Evidence(signal=signal, heap_rate=rate, sites=SITES, has_ended=True, **found)


def summary(found):
    leaks = attribute(found).leaks
    return [(leak.holder and leak.holder.path[-1], round(leak.share, 2)) for leak in leaks]


LINES, RATES = st.integers(1, 5), st.integers(1, 10_000)
ALLOCATIONS = st.lists(st.builds(at, LINES, RATES, small=st.booleans()), max_size=6)
HOLDERS = st.lists(st.tuples(RATES, st.sets(LINES, max_size=2)), max_size=3).map(
    lambda found: [held(f"h{n}", weight, *lines) for n, (weight, lines) in enumerate(found)]
)


@given(RATES, ALLOCATIONS, ALLOCATIONS, HOLDERS, st.none() | RATES, st.randoms())
def test_shares_never_pass_the_whole_and_no_order_of_allocations_matters(
    rate, python, native, holders, mapped, random
):
    resources = [Resource("mapped", mapped, line=("a.py", 1))] if mapped else []
    found = evidence(
        rate,
        python_allocations=python,
        native_allocations=native,
        holders=holders,
        resources=resources,
    )
    saved = encode_line(found)
    diagnosis = attribute(found)
    assert sum(leak.share for leak in diagnosis.leaks) <= 1 + 1e-9
    assert sum(leak.bytes_per_iteration for leak in diagnosis.leaks) <= rate + (mapped or 0) + 1e-6
    assert diagnosis.explained_share <= 1
    assert encode_line(found) == saved
    assert attribute(decode_line(saved, Evidence)) == diagnosis
    random.shuffle(python)
    random.shuffle(native)
    assert summary(found) == [
        (leak.holder and leak.holder.path[-1], round(leak.share, 2)) for leak in diagnosis.leaks
    ]


def test_a_holder_takes_the_lines_of_what_it_keeps_alive_and_no_more():
    traced = [at(1, 100), at(2, 6000), at(3, 3900)]
    found = evidence(10_000, python_allocations=traced, holders=[held("kept", 6200, 1)])
    assert summary(found) == [("kept", 0.61), (None, 0.39)]


def test_what_no_tracer_saw_goes_to_the_line_that_made_the_holders_items():
    allocations = [at(1, 400), at(2, 460)]
    found = evidence(55_000, python_allocations=allocations, holders=[held("hooks", 54_000, 1)])
    assert [site.line for site in attribute(found).sites] == [1]


def test_a_trial_that_stops_the_growth_leaves_one_cause_which_an_older_baseline_knows():
    found = evidence(
        10_000, python_allocations=[at(1, 100), at(2, 9900)], holders=[held("kept", 100, 1)]
    )
    large, small = attribute(found).leaks
    assert next_holder_trial(found).expressions == ("a.kept",)
    found.trials.append(tried("kept", "stopped", 20, share=0.01))
    (leak,) = attribute(found).leaks
    assert (leak.fingerprint, leak.share, leak.sites[0].line) == (small.fingerprint, 1, 2)
    assert large.fingerprint in leak.former_fingerprints
    assert next_holder_trial(found) is None


def test_a_trial_does_not_hide_a_container_that_is_too_small_for_it_to_see():
    holders = [held("large", 9900, 1), held("small", 100, 2)]
    found = evidence(10_000, python_allocations=[at(1, 9900), at(2, 100)], holders=holders)
    found.trials.append(tried("large", "stopped", 0))
    assert summary(found) == [("large", 0.99), ("small", 0.01)]


@pytest.mark.parametrize(
    ("share", "left", "holder"), [(1.0, 10_000, None), (0.1, 9000, "kept"), (1.0, 50_000, "kept")]
)
def test_a_holder_is_cleared_only_by_a_trial_that_could_have_shown_it(share, left, holder):
    found = evidence(10_000, python_allocations=[at(1, 10_000)], holders=[held("kept", 40, 1)])
    found.trials.append(tried("kept", "no effect", left, share))
    assert summary(found) == [(holder, 1)]
    leak = attribute(found).leaks[0]
    assert "held:kept" in (leak.fingerprint, *leak.former_fingerprints)


def test_the_holder_that_lasts_is_named_and_passes_under_the_one_that_filled():
    holders = [held("cycle", 40, 1, lasts=False), held("table", 600, library="logging")]
    (leak,) = attribute(
        evidence(620, python_allocations=[at(1, 620, small=True)], holders=holders)
    ).leaks
    assert leak.fingerprint == "held:table"
    assert "held:cycle" in leak.former_fingerprints


@pytest.mark.parametrize("search", ["own objects", "everything", "unfinished"])
def test_a_search_that_found_nothing_says_just_that(search):
    (leak,) = attribute(evidence(5000, python_allocations=[at(1, 5000)], search=search)).leaks
    assert leak.unheld.startswith("not found")
    assert (leak.advice, leak.package, "native" in leak.unheld) == ("", None, False)


@pytest.mark.parametrize(
    ("library", "words"), [("polars", "not yours to unmap"), (None, "unmap or close")]
)
def test_mappings_and_their_objects_are_one_leak_with_advice_for_their_owner(library, words):
    mapped = Resource("mapped", 9000, line=("a.py", 1), library=library, maps_directly=not library)
    found = evidence(1000, "mapped", python_allocations=[at(1, 1000)], resources=[mapped])
    (leak,) = attribute(found).leaks
    assert (leak.share, leak.bytes_per_iteration, words in leak.advice) == (1, 10_000, True)
    assert fingerprints.of_site(None, SITES[0][1]) in leak.former_fingerprints


def test_a_job_is_given_no_command_with_a_placeholder():
    calls = [(("a.py", 1), Package("codec", "1"))]
    found = evidence(500, native_allocations=[at(1, 500)], native_calls=calls)
    assert "memwatch bisect" not in attribute(found).leaks[0].advice
    found.target = "a b.py:step"
    assert (
        attribute(found).leaks[0].advice.endswith("memwatch bisect 'a b.py:step' --package codec")
    )


def test_the_registry_of_leaked_threads_is_no_second_leak():
    found = evidence(
        4000,
        signal="threads",
        python_allocations=[at(1, 4000, small=True)],
        holders=[held("_active", 3500, 1, library="threading", contents="threads")],
        resources=[Resource("threads", 1, line=("a.py", 2))],
    )
    assert summary(found) == [("_active", 1.0)]
