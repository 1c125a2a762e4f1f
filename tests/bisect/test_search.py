"""The decisions of a search, over many histories. The memory curves are made up, then judged."""

import itertools
import math
from unittest import mock

import pytest
from msgspec.structs import replace

from memwatch.bisect.commits import CommitRange, Commits
from memwatch.bisect.measuring import Measurement
from memwatch.bisect.releases import PackageRange, Releases
from memwatch.bisect.search import Search
from memwatch.bisect.target_file import TargetFile
from memwatch.errors import MemwatchError
from memwatch.judge.verdict import judge
from memwatch.model import Diagnosis, Environment, Instrument, Leak, Run, Sample
from memwatch.processes.interpreter import Interpreter

FULL = 40_000
LEAK, SKIP = {"kept": 4000}, None


def searching(leaks_of, asked=None):
    """`leaks_of` gives a version's rates by fingerprint. A cache stops after 3,000 calls."""

    def measure(request):
        if asked is not None:
            asked.append(request)
        leaks = leaks_of(request.version)
        if leaks is SKIP:
            return Measurement(request, problem="it does not import")
        calls = request.calls or FULL
        marks = range(0, calls + 1, calls // (15 if request.calls else 100))
        heaps = [
            10**8 + sum(r * (min(at, 3000) if n == "cache" else at) for n, r in leaks.items())
            for at in marks
        ]
        samples = [
            Sample(iteration=at, seconds=at / 1e4, rss=heap, heap=heap)
            for at, heap in zip(marks, heaps, strict=True)
        ]
        result = judge("step", samples, Instrument("glibc", 16384))
        if request.explain:
            total = sum(leaks.values())
            found = [
                Leak(fingerprint=name, bytes_per_iteration=rate, share=rate / total)
                for name, rate in leaks.items()
            ]
            result = replace(result, diagnosis=Diagnosis(leaks=found))
        return Measurement(request, Run(environment=Environment(python="3"), results=[result]))

    return Search(measure, mock.Mock())


def boundary(history, asked=None):
    """Between the first version, which is good, and the last."""
    search = searching(lambda version: history[int(version)], asked)
    path = [str(number) for number in reversed(range(len(history)))]
    search.survey(path[0])
    search.survey(path[-1])
    search.look_for(path[0], path[-1])
    found = search.boundary(path)
    return int(found.good), int(found.bad)


@pytest.mark.parametrize("size", [2, 64, 4096])
def test_the_versions_measured_grow_with_the_logarithm(size):
    for first in {1, size // 3 + 1, size - 1}:
        asked = []
        assert boundary([{}] * first + [LEAK] * (size - first), asked) == (first - 1, first)
        assert len({request.version for request in asked}) <= math.log2(size) + 2
        for side in (first - 1, first):
            assert sum(request.version == str(side) for request in asked) == 2


def test_skips_widen_the_answer_only_where_they_hide_the_boundary():
    assert boundary([{}] * 2 + [LEAK] + [SKIP] * 5 + [LEAK]) == (1, 2)
    assert boundary([{}, SKIP, SKIP, {}, LEAK, SKIP, LEAK]) == (3, 4)
    asked = []
    assert boundary([{}] * 20 + [SKIP] * 200 + [LEAK] * 20, asked) == (19, 220)
    assert len(asked) < 30


@pytest.mark.parametrize("constant", [64, 20_000])
def test_a_leak_that_every_version_has_does_not_make_them_bad(constant):
    old = {"old": constant}
    assert boundary([old] * 5 + [old | LEAK] * 4) == (4, 5)


def test_a_renamed_leak_is_the_same_leak():
    history = [{}] * 2 + [{"old name": 2500}] * 4 + [{"new name": 4000, "other": 500}] * 2
    assert boundary(history) == (1, 2)


def test_fingerprints_tell_apart_leaks_that_occur_together():
    others = {"one": 3000, "two": 3000}
    assert boundary([{}] + [others] * 5 + [others | LEAK] * 2) == (5, 6)


def test_a_cache_that_misleads_the_short_runs_is_caught_by_the_second_run():
    assert boundary([{}] * 2 + [{"cache": 4000}] * 5 + [LEAK] * 3) == (6, 7)


def test_a_version_whose_full_runs_disagree_is_skipped():
    answers = {"bad": itertools.repeat(LEAK), "good": itertools.repeat({})}
    answers["flaky"] = itertools.cycle([LEAK, {}])
    search = searching(lambda version: next(answers[version]))
    for version in answers:
        search.survey(version)
    search.look_for("bad")
    assert search.boundary(["bad", "flaky", "good"]).between == ["flaky"]
    assert search.step("flaky").reason == "it leaked in one run and not in another"


@pytest.mark.parametrize(
    ("history", "ends", "expected"),
    [
        ("ggbBbgg", "==0..6", ("1", "2", "5", "lib!=2,!=3,!=4")),
        ("bggBgbb", "", ("2", "3", "4", "lib!=3")),
        ("sggbB", "", ("2", "3", None, "lib<=2")),
        ("sbbgg", "==0..4", (None, None, "3", "lib>=3")),
        ("cCcbb", "==0..4", ("2", "3", None, "lib<=2")),
        ("hhHh", "", ("1", "2", "3", "lib!=2")),
        ("kkbB", "", ("1", "2", None, "lib<=1")),
        ("bBb", "", (None, None, None, None)),
        ("gbGg", "==0..3", (None, None, None, None)),
    ],
)
def test_over_releases(index, install, elsewhere, history, ends, expected):
    """Good, bad, skipped, a small constant leak, a huge one, a cache. A capital is installed."""
    kinds = {"g": {}, "b": LEAK, "s": SKIP, "c": {"old": 64}, "h": {"old": 9000}}
    kinds["k"] = {"cache": 4000}
    kinds["H"] = kinds["h"] | LEAK
    for number, letter in enumerate(history):
        wheel = index.release("lib", str(number), "")
        if letter.isupper():
            install(wheel)
    releases = Releases(
        "step", PackageRange.parse(f"lib{ends}"), elsewhere, Interpreter(), build=False
    )
    releases.search(searching(lambda v: kinds.get(history[int(v)], kinds[history[int(v)].lower()])))
    answer = releases.answer
    assert (answer.last_good, answer.first_bad, answer.first_fixed, answer.requirement) == expected
    assert answer.found or answer.notes


@pytest.fixture
def over_commits(checkout, elsewhere, monkeypatch):
    def over_commits(good, leaking):
        monkeypatch.chdir(checkout.folder)
        commits = Commits(
            TargetFile("step", None),
            CommitRange(good, "HEAD"),
            elsewhere,
            Interpreter(),
            build=False,
        )
        commits.search(searching(lambda commit: LEAK if leaking(commit) else {}))
        return commits.answer

    return over_commits


def test_a_leak_is_followed_into_the_branch_that_was_merged(checkout, over_commits):
    checkout.commit("Start")
    checkout.git("branch", "feature")
    checkout.git("checkout", "-q", "-b", "release")
    release = checkout.commit("A release that main does not have")
    checkout.git("checkout", "-q", "feature")
    before, culprit, _ = (checkout.commit(f"Feature {number}") for number in range(3))
    checkout.git("checkout", "-q", "main")
    checkout.commit("Other work")
    checkout.git("merge", "-q", "--no-ff", "--no-edit", "feature")
    checkout.commit("Later")
    answer = over_commits(release, lambda commit: culprit in checkout.git("rev-list", commit))
    assert (answer.last_good, answer.first_bad, answer.notes) == (before, culprit, [])


def test_a_cache_in_every_commit_does_not_make_them_all_bad(checkout, elsewhere, monkeypatch):
    history = [checkout.commit(f"Commit {number}") for number in range(6)]
    monkeypatch.chdir(checkout.folder)
    ends = CommitRange(history[0], "HEAD")
    commits = Commits(TargetFile("step", None), ends, elsewhere, Interpreter(), build=False)
    commits.search(searching(lambda commit: LEAK if commit in history[3:] else {"cache": 4000}))
    assert commits.answer.first_bad == history[3]


def test_both_ends_are_checked_first(checkout, over_commits):
    good = checkout.commit("Old")
    checkout.commit("New")
    assert "does not leak at HEAD" in over_commits(good, lambda commit: False).notes[0]
    assert "leaks about as fast" in over_commits(good, lambda commit: True).notes[0]
    with pytest.raises(MemwatchError, match="wrong order"):
        over_commits(good, lambda commit: commit == good)
