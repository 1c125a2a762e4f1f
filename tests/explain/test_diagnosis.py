"""Whole explanations, of programs in the benchmark corpus."""

import tomllib

import pytest

pytestmark = pytest.mark.slow

CASES = [
    *("loss_history", "kept_activations", "two_leaks", "leak_beside_cap", "huge_lru"),
    *("native_16_bytes", "lost_reference", "mapped_pages", "logging_handlers", "collector_off"),
    *("open_descriptors", "idle_threads", "unreaped_children", "worker_process"),
]
COUNTS = ("--epochs", 16, "--iterations", 60)
LEAK = "kept = []\n\ndef step():\n    kept.append(bytes(5000))\n"
MALLOC = "import ctypes\nmalloc = ctypes.CDLL(None).malloc\n"
NATIVE = f"{MALLOC}def step():\n    malloc(5000)\n"
PROGRAMS = {
    "held": LEAK,
    "held_moved": f"# moved\n\n{LEAK}",
    "held_renamed": LEAK.replace("kept", "other"),
    "native": NATIVE,
    "native_moved": f"# moved\n\n{NATIVE}",
    "held_and_unseen": f"{MALLOC}{LEAK}    malloc(3000)\n",
    "aborts": f"import os, tracemalloc\n{LEAK}    if tracemalloc.is_tracing(): os.abort()\n",
    "fragments": """
        import itertools
        calls, pins = itertools.count(), []
        def step():
            if next(calls) == 100:
                blocks = [b"x" * 50_000 for _ in range(4000)]
                pins.append(blocks[-1])
        """,
}


@pytest.fixture(scope="module")
def corpus(repository):
    return repository / "benchmarks" / "corpus"


@pytest.fixture(scope="module")
def done(shared_project, corpus):
    files = [f"{corpus}/cases/{name}.py" for name in CASES]
    files += [shared_project.write(f"{name}/m.py", text) for name, text in PROGRAMS.items()]
    return shared_project.run(*(f"{file}:step" for file in files), *COUNTS)


@pytest.fixture(scope="module")
def results(done):
    return dict(zip([*CASES, *PROGRAMS], done.saved["results"], strict=True))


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


def test_a_fingerprint_survives_moved_lines_and_another_folder(results):
    def fingerprint(name):
        return leaks(results[name])[0]["fingerprint"]

    assert fingerprint("held") == fingerprint("held_moved") != fingerprint("held_renamed")
    assert fingerprint("native") == fingerprint("native_moved") != fingerprint("held")


def test_a_leak_that_no_tracer_sees_is_found_beside_a_held_one(results):
    found = leaks(results["held_and_unseen"])
    shares = [(leak["sites"][0]["line"], round(leak["share"], 1)) for leak in found]
    assert shares == [(6, 0.6), (7, 0.4)]


def test_the_verdict_stands_when_explaining_fails(shared_project, done, results):
    assert (results["aborts"]["verdict"], done.returncode) == ("leak", 1)
    assert shared_project.exit_code_alone(done, results["aborts"]["name"]) == 1
    assert "the explanation did not finish: stopped by SIGABRT" in done.stdout


def test_without_memray_the_rest_still_works(project, corpus):
    project.write("hidden/memray.py", "raise ImportError")
    target = f"{corpus}/cases/seeded_random.py:step"
    done = project.run(target, *COUNTS, PYTHONPATH=str(project.folder / "hidden"))
    diagnosis = done.results[target]["diagnosis"]
    assert diagnosis["sites"][0]["line"] == 8
    assert "memray is not installed" in diagnosis["missing"][0]


def test_fragmentation_gets_allocator_remedies(results):
    result = results["fragments"]
    outcomes = {remedy["name"]: remedy["outcome"] for remedy in result["diagnosis"]["remedies"]}
    assert result["verdict"] == "fragmentation"
    assert (outcomes["malloc_trim"], outcomes["arena_max"]) == ("stopped", "no effect")
