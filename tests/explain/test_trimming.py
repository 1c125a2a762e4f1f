"""Containers that the step keeps within a limit which the run never reaches."""

import pytest

TRIMMED = {
    "one_by_one": "a.append(bytes(500))\n    if len(a) > 50_000: del a[0]",
    "sliced": "a.append(bytes(500))\n    a = a[-50_000:]",
    "cache": "d[next(n)] = bytes(500)\n    if len(d) > 50_000: d.pop(next(iter(d)))",
    "together": (
        "a.append(bytes(300)); b.append(bytes(200))\n    if len(a) > 50_000: a.pop(0); b.pop(0)"
    ),
}
LEAKING = {
    "archived": "a.append(bytes(500))\n    if len(a) > 50_000: b.extend(a); a.clear()",
    "beside_a_leak": (
        "a.append(bytes(500)); b.append(bytes(2000))\n    if len(a) > 50_000: del a[0]"
    ),
    "upset": "a.append(bytes(500))\n    if len(a) > 5000: os._exit(3)",
}


@pytest.fixture(scope="module")
def results(shared_project):
    start = "import itertools, os\na, b, d, n = [], [], {}, itertools.count()\n"
    for name, body in (TRIMMED | LEAKING).items():
        shared_project.write(f"{name}.py", f"{start}def step():\n    global a\n    {body}\n")
    targets = [f"{name}.py:step" for name in TRIMMED | LEAKING]
    done = shared_project.run(*targets, "--epochs", 12, "--iterations", 100, "--no-explain")
    return {name.partition(".")[0]: result for name, result in done.results.items()}


@pytest.mark.parametrize("name", TRIMMED)
def test_it_is_bounded_at_its_limit(results, name):
    assert results[name]["verdict"] == "bounded"
    assert results[name]["caps"][0]["limit"] == pytest.approx(50_000, rel=0.02)
    assert results[name]["bounded_bytes"] == pytest.approx(50_000 * 580, rel=0.15)


@pytest.mark.parametrize("name", LEAKING)
def test_it_still_leaks(results, name):
    assert (results[name]["verdict"], results[name]["failure"]) == ("leak", None)


def test_the_rate_leaves_the_trimmed_list_out(results):
    assert results["beside_a_leak"]["bytes_per_iteration"] == pytest.approx(2060, rel=0.1)
