"""Each kind of advice is followed to the letter. The leak must stop, and the program must work."""

import importlib.util
import textwrap
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    program: str
    """Its step asserts that it still does its work."""
    says: str
    change: tuple[str, str]
    is_smaller: bool = False
    """Whether the advice promises a smaller leak, and not its end."""


CASES = {
    "view": Case(
        """
        import numpy as np
        rows = []
        def step():
            batch = np.ones((100, 100))
            rows.append(batch[0])
            assert rows[-1].sum() == 100
        """,
        "keep array.copy()",
        ("batch[0])", "batch[0].copy())"),
        is_smaller=True,
    ),
    "errors": Case(
        """
        errors = []
        def check():
            batch = bytes(50_000)
            raise ValueError(f"no labels in {len(batch)} bytes")
        def step():
            try:
                check()
            except ValueError as error:
                errors.append(error)
            assert "no labels" in str(errors[-1])
        """,
        "keep str(error)",
        ("append(error)", "append(str(error))"),
        is_smaller=True,
    ),
    "own_list": Case(
        """
        import collections
        recent = []
        def step():
            recent.append(bytes(5000))
            assert len(recent[-1]) == 5000
        """,
        "collections.deque(maxlen=N) in its place would bound it, but drops the oldest data",
        ("recent = []", "recent = collections.deque(maxlen=5)"),
    ),
    "epoch": Case(
        """
        class Model:
            outputs, steps = [], 0
            def step(self):
                self.outputs.append(bytes(5000))
                self.steps += 1
                if self.steps % 10 == 0:
                    self.on_epoch_end()
            def on_epoch_end(self):
                assert sum(map(len, self.outputs)) >= 50_000  # reads it
        step = Model().step
        """,
        "call outputs.clear() after it",
        ("  # reads it", "; self.outputs.clear()"),
    ),
    "loggers": Case(
        """
        import itertools, logging
        widths, trials = itertools.cycle(range(1000, 1030)), itertools.count()
        def step():
            logger = logging.getLogger(f"trial_{next(trials)}_width_{next(widths)}")
            assert logger.isEnabledFor(logging.ERROR)
        """,
        "use the same few keys again",
        ("_{next(trials)}", ""),
    ),
    "tasks": Case(
        """
        import asyncio
        shutdown = asyncio.Event()
        async def save_at_shutdown(state):
            await shutdown.wait()
        async def step():
            state = bytes(20_000)
            request = asyncio.create_task(asyncio.sleep(0, "answer"))
            stop = asyncio.create_task(save_at_shutdown(state))
            await asyncio.wait([request, stop], return_when=asyncio.FIRST_COMPLETED)
            assert request.result() == "answer"  # done
        """,
        "started at tasks.py:8 never end: cancel() each one",
        ("  # done", "; stop.cancel()"),
    ),
    "threads": Case(
        """
        import queue, threading
        def serve(requests, answers):
            while request := requests.get():
                answers.put(2 * request)
        def step():
            requests, answers = queue.SimpleQueue(), queue.SimpleQueue()
            thread = threading.Thread(target=serve, args=(requests, answers), daemon=True)
            thread.start()
            requests.put(21)
            assert answers.get() == 42  # done
        """,
        "started at threads.py:8 never end: let each one end and join it",
        ("  # done", "; requests.put(None); thread.join()"),
    ),
    "hooks": Case(
        """
        import io, logging
        logger = logging.getLogger("job")
        def step():
            stream = io.StringIO("a large header" * 1000)
            handler = logging.StreamHandler(stream)
            logger.addHandler(handler)
            assert handler is logger.handlers[-1]  # done
        """,
        "remove it after use; one is made at hooks.py:5",
        ("  # done", "; logger.removeHandler(handler)"),
    ),
    "cycles": Case(
        """
        import gc
        gc.disable()
        class Trainer:
            def __init__(self):
                self.data = bytes(5000)
                self.callbacks = [self.size]
            def size(self):
                return len(self.data)
        def step():
            trainer = Trainer()
            assert trainer.callbacks[0]() == 5000  # done
        """,
        "Trainer.callbacks[0].__self__ leads back to the Trainer (set at cycles.py:6)",
        ("  # done", "; del trainer.callbacks"),
    ),
    "labels": Case(
        """
        import itertools, prometheus_client
        requests, ids = prometheus_client.Counter("requests", "", ["path"]), itertools.count()
        def step():
            requests.labels(f"/users/{next(ids)}").inc()
        """,
        "such as the route's pattern",
        ('f"/users/{next(ids)}"', '"/users/{id}"'),
    ),
}
COUNTS = ("--epochs", 12, "--iterations", 40)


@pytest.fixture(scope="module")
def results(shared_project):
    names = []
    for name, case in CASES.items():
        program = textwrap.dedent(case.program)
        assert program.count(case.change[0]) == 1
        shared_project.write(f"{name}.py", program)
        shared_project.write(f"{name}_followed.py", program.replace(*case.change))
        names += [name, f"{name}_followed"]
    done = shared_project.run(*(f"{name}.py:step" for name in names), *COUNTS)
    return dict(zip(names, done.saved["results"], strict=True))


def only_leak(result):
    (leak,) = result["diagnosis"]["leaks"]
    return leak


@pytest.mark.parametrize("name", CASES)
def test_the_advice_can_be_followed_to_the_letter(results, needed, name):
    if name == "labels":
        needed(importlib.util.find_spec("prometheus_client"), "prometheus-client")
    case, before, after = CASES[name], results[name], results[f"{name}_followed"]
    assert case.says in only_leak(before)["advice"]
    assert not after["failure"]
    if case.is_smaller:
        assert after["bytes_per_iteration"] < before["bytes_per_iteration"] / 50
    else:
        assert after["verdict"] in ("clean", "bounded")


def test_a_view_is_weighed_with_its_base_and_the_promised_size_is_left(results):
    leak = only_leak(results["view"])
    assert leak["keeps"].startswith("ndarray float64 [100] (")
    assert leak["keeps"].endswith("the array that it is a view of (77.5 KiB per iteration)")
    promised = int(leak["advice"].partition("about ")[2].split()[0])
    assert results["view_followed"]["bytes_per_iteration"] == pytest.approx(promised, rel=0.15)


@pytest.mark.parametrize(("name", "library"), [("loggers", "logging"), ("tasks", "asyncio")])
def test_a_librarys_container_is_never_to_be_edited(results, name, library):
    leak = only_leak(results[name])
    assert leak["holder"]["library"] == library
    assert f"belongs to {library}, so never edit it" in leak["advice"]
    assert "maxlen" not in leak["advice"]
    assert "only as a test" in results[name]["diagnosis"]["remedies"][0]["action"]


def test_a_list_that_fills_at_the_start_is_not_blamed_for_a_librarys_table(results):
    holder = only_leak(results["loggers"])["holder"]
    assert holder["path"][-1] == "loggerDict"
    assert [key[:7] for key in holder["keys"]] == ["'trial_"] * 3


def test_no_keys_leaves_keys_out_of_holders_caps_and_trials(project):
    project.write(
        "p.py",
        """
        import collections, itertools, logging
        by_user = {"secret1": [], "secret2": collections.deque(maxlen=9999)}
        (first, second), calls = by_user, itertools.count()
        prefix = first[:-1]
        def step():
            by_user[first].append(bytes(3000))
            by_user[second].append(bytes(3000))
        def loggers():
            logging.getLogger(f"{prefix}{next(calls)}")
        """,
    )
    shown = project.run("p.py:step", *COUNTS)
    hidden = project.run("p.py:step", "p.py:loggers", *COUNTS, "--no-keys")
    assert "secret1" in shown.stdout and "secret2" in shown.stdout
    assert "secret" not in hidden.stdout + hidden.stderr + str(hidden.saved)
    result = hidden.results["p.py:step"]
    assert result["caps"][0]["path"] == "p.by_user[<key 1>]"
    assert result["diagnosis"]["remedies"][0]["outcome"] == "stopped"
    assert only_leak(result)["fingerprint"] == only_leak(shown.results["p.py:step"])["fingerprint"]
    assert only_leak(hidden.results["p.py:loggers"])["holder"]["path"][-1] == "loggerDict"


def test_trials_decide_between_holders(project):
    project.write(
        "p.py",
        """
        import ctypes, itertools
        malloc, calls = ctypes.CDLL(None).malloc, itertools.count()
        addresses, first, second, cache, kept = [], [], [], {}, []
        def decoy():
            addresses.append(malloc(5000))
        def shared():
            data = bytes(5000)
            first.append(data)
            second.append(data)
        def beside_a_cache():
            if len(cache) < 150:
                cache[next(calls)] = bytes(50_000)
            kept.append(bytes(3000))
        """,
    )
    done = project.run("p.py:decoy", "p.py:shared", "p.py:beside_a_cache", *COUNTS)
    decoy, shared, beside = map(only_leak, done.saved["results"])
    assert (decoy["holder"], decoy["unheld"]) == (
        None,
        "not found: emptying p.addresses did not help",
    )
    assert "missing free" in decoy["advice"]
    assert "p.second keeps the same objects" in shared["advice"]
    assert beside["holder"]["expression"] == "p.kept"
