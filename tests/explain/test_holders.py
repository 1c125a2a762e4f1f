import _thread
import collections
import ctypes
import functools
import importlib.util
import queue
import sys
import threading
import types
import weakref

import numpy as np
import pytest

from memwatch.explain import containers
from memwatch.explain.advice import Finding, for_cause
from memwatch.explain.caps import cap_lengths, filling_caps
from memwatch.explain.causes import Cause
from memwatch.explain.evidence import Evidence
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.holders import HolderSearch
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.paths import follow, newest_keys
from memwatch.explain.user_code import UserCode
from memwatch.frameworks.objects import FrameworkObjects

OBJECTS = FrameworkObjects()


class OneModule(UserCode):
    def owns(self, file):
        return file == "app.py"


@pytest.fixture
def load(monkeypatch):
    def load(set_up, body):
        app = types.ModuleType("app")
        vars(app).update(__file__="app.py", collections=collections, functools=functools, np=np)
        vars(app).update(queue=queue, threading=threading, weakref=weakref)
        monkeypatch.setitem(sys.modules, "app", app)
        exec(compile(f"{set_up}\ndef step():\n    {body}", "app.py", "exec"), vars(app))
        app.step()
        return app.step, OneModule(app.step)

    return load


def walk(step, code, seconds=60):
    return HeapTree([("step", step), *code.running_frames()], code, OBJECTS, seconds)


def holders(step, code):
    return [growing.holder for growing in search(step, code)]


def advice_for(held):
    return for_cause(Finding(Cause(held=held), [], Evidence(signal="heap", heap_rate=held.weight)))


def search(step, code):
    before = walk(step, code).census()
    for _ in range(50):
        step()
    tree = walk(step, code)
    return HolderSearch(tree, before, 50, OBJECTS).find()


@pytest.mark.parametrize(
    ("set_up", "body", "path"),
    [
        ("a = {'train': [[]]}", "a['train'][0].append(bytes(99))", "app.a['train'][0]"),
        ("class C:\n    seen = []", "C.seen.append(bytes(99))", "app.C.seen"),
        ("class C: pass\nc = C(); c.x = {}", "c.x[len(c.x)] = np.ones(9)", "app.c.x"),
        ("class C: __slots__ = 'x',\nc = C(); c.x = []", "c.x.append(bytes(99))", "app.c.x"),
        ("def f(seen=[]): seen.append(bytes(99))", "f()", "app.f.<default seen>"),
        ("f = (lambda kept: lambda: kept.append(bytes(99)))([])", "f()", "app.f.<closure kept>"),
        ("local = threading.local(); local.x = []", "local.x.append(bytes(99))", "app.local.x"),
        ("f = functools.cache(lambda key: bytes(99))", "f(object())", "app.f"),
        ("q = queue.Queue()", "q.put(bytes(99))", "app.q"),
        (
            "def make():\n    kept = []\n    while True: yield kept.append(bytes(99))\ng = make()",
            "next(g)",
            "app.g.<local kept>",
        ),
    ],
)
def test_a_growing_container_is_named_as_the_user_would_and_can_be_found_again(
    load, set_up, body, path
):
    (holder,) = holders(*load(set_up, body))
    assert (holder.expression, holder.items_per_iteration) == (path, 1)
    container = follow([("app", vars(sys.modules["app"]))], path)
    assert containers.empty(container)
    assert containers.length(container) == 0


@pytest.mark.parametrize(
    ("set_up", "body"),
    [
        ("a = ''", "global a; a += 'x' * 99"),
        ("a = np.ones(1)", "global a; a = np.append(a, np.ones(9))"),
        ("a = None", "global a; a = (a, bytes(99))"),
        ("a = {key: [] for key in range(20)}", "[items.append(bytes(99)) for items in a.values()]"),
    ],
)
def test_growth_without_a_new_item_is_still_traced_to_its_name(load, set_up, body):
    assert [holder.expression for holder in holders(*load(set_up, body))] == ["app.a"]


def test_a_local_of_a_running_thread_is_a_root(load):
    set_up = (
        "q = queue.SimpleQueue(); done = threading.Semaphore(0)\n"
        "def serve():\n    kept = []\n    while q.get():\n"
        "        kept.append(bytes(99)); done.release()\n"
        "threading.Thread(target=serve, daemon=True).start()"
    )
    found = holders(*load(set_up, "q.put(1); done.acquire()"))
    sys.modules["app"].q.put(0)
    assert [holder.expression for holder in found] == ["serve().<local kept>"]


def test_walking_runs_none_of_the_users_code(load):
    set_up = """
touched = []
def trap(*arguments):
    touched.append(arguments[1:])
    raise RuntimeError
class Meta(type):
    __repr__ = __eq__ = __instancecheck__ = trap
    __hash__ = type.__hash__
class Hostile(list, metaclass=Meta):
    __getattribute__ = __getattr__ = __repr__ = __len__ = __iter__ = __sizeof__ = __bool__ = trap
    __class__ = __dict__ = property(trap)
    __hash__ = object.__hash__
class Gone: pass
dead = weakref.proxy(Gone())
key, inner = Hostile(), Hostile()
outer = {key: inner}
del inner
"""
    found = holders(*load(set_up, "list.append(outer[key], Hostile())"))
    assert [holder.expression for holder in found] == ["app.outer[<Hostile>]"]
    assert sys.modules["app"].touched == []


def test_a_walk_ends_when_its_time_is_up(load):
    step, code = load("a = [[] for _ in range(50_000)]", "pass")
    assert not walk(step, code, seconds=0).complete


def test_only_a_container_that_is_itself_filling_counts_as_capped(load):
    set_up = (
        "filling = collections.deque(maxlen=1000)\nfull = collections.deque(maxlen=2)\n"
        "of_lists = collections.deque([[]], maxlen=9)\nno_cap = queue.Queue()"
    )
    body = (
        "[add(bytes(99)) for add in (filling.append, full.append, of_lists[0].append, no_cap.put)]"
    )
    step, code = load(set_up, body)
    before = cap_lengths(walk(step, code))
    for _ in range(50):
        step()
    caps = [cap for _, cap in filling_caps(walk(step, code), before, 50)]
    assert [(cap.path, cap.limit, cap.items_per_iteration) for cap in caps] == [
        ("app.filling", 1000, 1)
    ]


@pytest.mark.parametrize(
    ("set_up", "item", "words"),
    [
        ("import logging", "logging.NullHandler()", "add the handler once"),
        ("class Oops(Exception): pass", "Oops()", "keep str(error)"),
        ("class MeanSquaredError: pass", "MeanSquaredError()", "each item of handlers costs"),
        ("", "bytes(99)", "each item of handlers costs"),
    ],
)
def test_advice_follows_the_types_of_the_items_and_not_any_name(load, set_up, item, words):
    (growing,) = search(*load(f"{set_up}\nhandlers = []", f"handlers.append({item})"))
    assert advice_for(growing).startswith(words)


def test_a_module_with_two_names_is_searched_once(load, monkeypatch):
    body = "global batch; batch = np.ones(100); kept.append(batch)"
    step, code = load("kept = [np.ones(100_000)]", body)
    monkeypatch.setitem(sys.modules, "alias", sys.modules["app"])
    assert [holder.expression for holder in holders(step, code)] == ["app.kept"]


@pytest.mark.slow
def test_ipythons_history_is_recognised(project, needed):
    needed(importlib.util.find_spec("IPython"), "IPython")
    project.write(
        "cells.py",
        """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.displayhook.write_format_data = lambda *data: None
        shell.displayhook.compute_format_data = lambda value: ({"text/plain": ""}, {})
        def step():
            shell.run_cell("bytearray(300_000)", store_history=True)
        """,
    )
    done = project.run("cells.py:step", "--epochs", 8, "--iterations", 8, IPYTHONDIR="ipython")
    assert "Out and _N" in done.results["cells.py:step"]["diagnosis"]["leaks"][0]["advice"]


def test_advice_on_errors_goes_by_type_and_not_by_name(load):
    (named_alike,) = search(*load("class MeanError: pass\na = []", "a.append(MeanError())"))
    (errors,) = search(*load("class Oops(Exception): pass\na = []", "a.append(Oops())"))
    assert "str(error)" in advice_for(errors)
    assert "str(error)" not in advice_for(named_alike)


LIBRARY = """
def train(callback, between):
    while between():
        callback.on_step()
"""
MONITOR = """
class Monitor:
    def __init__(self): self.history = []
    def on_step(self): self.history.append(bytes(99))
"""


def walks_between(loop, advance):
    before = loop.walk(libraries=True).census()
    advance()
    found = HolderSearch(loop.walk(libraries=True), before, 50, OBJECTS).find()
    return {held.holder.expression: held.holder for held in found}


@pytest.mark.slow
def test_objects_that_only_a_librarys_frame_or_compiled_code_holds_are_found(load):
    step, code = load(MONITOR, "pass")
    monitor, library = sys.modules["app"].Monitor, {}
    exec(compile(LIBRARY, "library.py", "exec"), library)
    requests, done = queue.SimpleQueue(), threading.Semaphore(0)

    def between():
        done.release()
        return requests.get()

    _thread.start_new_thread(lambda: library["train"](monitor(), between), ())
    done.acquire()
    hidden = ctypes.py_object(monitor())
    ctypes.pythonapi.Py_IncRef(hidden)
    address = id(hidden.value)
    del hidden

    def advance():
        for _ in range(50):
            requests.put(True)
            done.acquire()
            ctypes.cast(address, ctypes.py_object).value.on_step()

    loop = ExplainedLoop(step, None, code)
    found = walks_between(loop, advance)
    for path in ("train().<local callback>.history", "<Monitor>.history"):
        assert (found[path].items_per_iteration, found[path].library) == (1, None)
        assert len(follow(loop.roots(), path)) == 50
    requests.put(False)


def test_a_new_tuple_at_the_address_of_an_old_one_is_not_the_holder(load):
    step, code = load("a, spare = None, [(bytes(9), n) for n in range(50)]", "pass")
    app, before = sys.modules["app"], walk(step, code).census()
    addresses = set(map(id, app.spare))
    for _ in range(50):
        app.spare.pop()
        app.a = (app.a, bytes(999))
    assert id(app.a[0]) in addresses
    found = HolderSearch(walk(step, code), before, 50, OBJECTS).find()
    assert [held.holder.expression for held in found] == ["app.a"]


@pytest.mark.parametrize(
    ("set_up", "body", "library"),
    [
        (
            "import logging; a = logging.Filterer()",
            "a.addFilter(bytearray(99 + len(a.filters)))",
            "logging",
        ),
        ("import logging; a = logging.Filterer(); a.mine = []", "a.mine.append(bytes(99))", None),
        ("import types; a = types.SimpleNamespace(x=[])", "a.x.append(bytes(99))", None),
        ("a = collections.UserList()", "a.append(bytes(99))", None),
        (
            "import itertools; a = itertools.cycle(map(bytes, range(99, 999)))",
            "next(a)",
            "itertools",
        ),
        (
            "import logging\nclass A(logging.Filterer):\n"
            "    def add(self): self.filters.append(bytes(99))\na = A()",
            "a.add()",
            None,
        ),
    ],
)
def test_a_container_belongs_to_the_code_that_uses_it(load, set_up, body, library):
    (holder,) = holders(*load(set_up, body))
    assert holder.library == library


def test_keys_are_cut_short_and_stay_on_one_line():
    keys = newest_keys({"old": 1, "\x1b[2J\n" + "x" * 500: 1, ("GET", 7, object()): 1, object(): 1})
    assert keys == ["'\\x1b[2J\\n" + "x" * 50 + "...", "('GET', 7, <object>)", "<object>"]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("a.append(np.ones((99, 99))[0])", "array view"),
        ("a.append(np.frombuffer(bytes(80_000))[:9])", "array view"),
        ("a.append(memoryview(bytes(80_000))[:9])", "memoryview"),
        ("a.extend(np.ones((9, 999)))", None),
        ("a.append(np.ones(9999).reshape(99, 101))", None),
        ("a.append(data[:9])", None),
    ],
)
def test_only_a_view_that_alone_keeps_its_base_alive_is_to_be_copied(load, body, kind):
    (held,) = search(*load("a, data = [], np.ones(99_999)", body))
    assert (held.kept_alive and held.kept_alive.kind) == kind


def test_a_new_item_at_an_old_address_is_no_holder(load):
    set_up = "kept, spare = [], [{} for _ in range(500)]"
    body = "kept.append(spare.pop()); kept[-1]['values'] = bytearray(9000)"
    step, code = load(set_up, body)
    before = walk(step, code).census()
    step()
    (held,) = HolderSearch(walk(step, code), before, 1, OBJECTS).find()
    assert held.holder.expression == "app.kept" and held.weight > 9000


def test_a_larger_array_at_an_old_address_is_the_holder_and_its_small_new_parts_are_not(load):
    set_up = "class Rows(np.ndarray): pass\nclass Shape: pass\nrows = Rows(1)"
    step, code = load(set_up, "pass")
    app, before = sys.modules["app"], walk(step, code).census()
    app.rows.resize(100_000, refcheck=False)
    app.rows.cached_shape = app.Shape()
    (held,) = HolderSearch(walk(step, code), before, 50, OBJECTS).find()
    assert held.holder.expression == "app.rows"
