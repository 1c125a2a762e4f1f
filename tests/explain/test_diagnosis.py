"""Whole explanations, of programs in the benchmark corpus."""

import tomllib

import pytest

CASES = [
    *("loss_history", "kept_activations", "two_leaks", "leak_beside_cap", "huge_lru"),
    *("native_16_bytes", "lost_reference", "mapped_pages", "logging_handlers", "collector_off"),
    *("open_descriptors", "idle_threads", "unreaped_children", "worker_process"),
]
COUNTS = ("--epochs", 16, "--iterations", 60)
LEAK = "kept = []\n\ndef step():\n    kept.append(bytes(5000))\n"


@pytest.fixture(scope="module")
def corpus(repository):
    return repository / "benchmarks" / "corpus"


@pytest.fixture(scope="module")
def results(shared_project, corpus):
    done = shared_project.run(*(f"{corpus}/cases/{name}.py:step" for name in CASES), *COUNTS)
    return dict(zip(CASES, done.saved["results"], strict=True))


def leaks(result):
    return result["diagnosis"]["leaks"]


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_the_first_line_and_the_holder_are_right(results, corpus, name):
    label, result = tomllib.loads((corpus / "labels.toml").read_text())[name], results[name]
    assert result["verdict"] in label.get("verdicts", ["leak"])
    if "lines" in label:
        assert result["diagnosis"]["sites"][0]["line"] in label["lines"]
    if "holder" in label:
        assert result["diagnosis"]["retained_by"][-1] == label["holder"]


def test_tensors_are_described_and_the_remedy_was_tried(results):
    (leak,) = leaks(results["loss_history"])
    assert leak["grows"][0]["what"] == "EagerTensor float32 [] on CPU:0"
    assert 0.75 < results["loss_history"]["diagnosis"]["explained_share"] < 1.25
    (remedy,) = results["loss_history"]["diagnosis"]["remedies"]
    assert (remedy["name"], remedy["outcome"]) == ("empty_holder", "stopped")


def test_two_leaks_are_two_with_their_shares(results):
    found = [
        (leak["holder"]["path"][-1], round(leak["share"], 1))
        for leak in leaks(results["two_leaks"])
    ]
    assert found == [("inputs", 0.7), ("digests", 0.3)]


def test_what_no_object_holds_is_said_to_be_so(results):
    assert "no Python object" in leaks(results["lost_reference"])[0]["unheld"]
    assert "collector is switched off" in leaks(results["collector_off"])[0]["unheld"]
    assert results["collector_off"]["diagnosis"]["remedies"][0]["outcome"] == "stopped"


@pytest.mark.parametrize(
    ("name", "signal", "words"),
    [
        ("open_descriptors", "descriptors", "/dev/null"),
        ("idle_threads", "threads", "(wait)"),
        ("unreaped_children", "children", "unreaped process true"),
        ("worker_process", "child_memory", "child process `python"),
        ("mapped_pages", "mapped", "mappings"),
    ],
)
def test_other_signals_say_which_things_grow(results, name, signal, words):
    assert results[name]["signal"] == signal
    assert words in leaks(results[name])[0]["grows"][0]["what"]


def test_a_fingerprint_survives_moved_lines_and_another_folder(project):
    native = "import ctypes\nmalloc = ctypes.CDLL(None).malloc\ndef step():\n    malloc(5000)\n"
    files = {
        "a/m.py": LEAK,
        "b/m.py": f"# moved\n\n{LEAK}",
        "c/m.py": LEAK.replace("kept", "other"),
    }
    files |= {"d/m.py": native, "e/m.py": f"# moved\n\n{native}"}
    for name, text in files.items():
        project.write(name, text)
    done = project.run(*(f"{name}:step" for name in files), *COUNTS)
    a, b, c, d, e = (leaks(result)[0]["fingerprint"] for result in done.saved["results"])
    assert a == b != c
    assert d == e != a


def test_a_leak_that_no_tracer_sees_is_found_beside_a_held_one(project):
    project.write(
        "m.py", f"import ctypes\nmalloc = ctypes.CDLL(None).malloc\n{LEAK}    malloc(3000)\n"
    )
    result = project.run("m.py:step", *COUNTS).results["m.py:step"]
    found = [(leak["sites"][0]["line"], round(leak["share"], 1)) for leak in leaks(result)]
    assert found == [(6, 0.6), (7, 0.4)]


def test_the_verdict_stands_when_explaining_fails(project):
    crash = (
        "import os, tracemalloc\n" + LEAK + "    if tracemalloc.is_tracing():\n        os.abort()\n"
    )
    project.write("m.py", crash)
    done = project.run("m.py:step", *COUNTS)
    assert (done.results["m.py:step"]["verdict"], done.returncode) == ("leak", 1)
    assert "the explanation did not finish: it was ended by SIGABRT" in done.stdout


def test_without_memray_the_rest_still_works(project, corpus):
    project.write("hidden/memray.py", "raise ImportError")
    target = f"{corpus}/cases/seeded_random.py:step"
    done = project.run(target, *COUNTS, PYTHONPATH=str(project.folder / "hidden"))
    diagnosis = done.results[target]["diagnosis"]
    assert diagnosis["sites"][0]["line"] == 8
    assert "memray is not installed" in diagnosis["missing"][0]


def test_fragmentation_gets_allocator_remedies(project):
    project.write(
        "m.py",
        """
        import itertools
        calls, pins = itertools.count(), []
        def step():
            if next(calls) == 100:
                blocks = [b"x" * 50_000 for _ in range(4000)]
                pins.append(blocks[-1])
        """,
    )
    result = project.run("m.py:step", *COUNTS).results["m.py:step"]
    outcomes = {remedy["name"]: remedy["outcome"] for remedy in result["diagnosis"]["remedies"]}
    assert result["verdict"] == "fragmentation"
    assert (outcomes["malloc_trim"], outcomes["arena_max"]) == ("stopped", "no effect")
