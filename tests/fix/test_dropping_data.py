"""An edit that drops data needs proof from the source that nothing reads it."""

import pytest

LOG = "log = []\ndef step():\n    log.append(bytes(99))  #!\n"
ROUTER = """
class Router:
    def __init__(self):
        self.log = []
    def route(self):
        self.log.append(bytes(99))  #!
router = Router()
"""


@pytest.mark.parametrize(
    "reader",
    [
        "def report(): return len(log)",
        "def report(): return b'' in log",
        "def report(): return log",
        "def report(): return log[0]",
        "def report(): return log[:-1]",
        "def report(): return log[-5:3]",
        "def report(): return log[-1::-1]",
        "def report(n=5): return log[-n:]",
        "def report(): return log or None",
        "def report(): return f'{log}'",
        "def report(): return [x for x in log]",
        "def report(): return [log for log in log]",
        "def report(): return [log for log in 'ab'], log",
        "def report(items=log): return len(items)",
        "def report(): return len(log) % 100 == 0",
        "def report(): return log.pop()",
        "def report(): log.sort(); return log[-1]",
        "def report(): del log[-1]; return log[-1]",
        "def report(): log.insert(0, 1); return log[-1]",
        "def report():\n    if next(calls) % 100_000 == 0: print(sum(map(len, log)))",
        "N = 5\ndef widen():\n    global N\n    N += 1\ndef report(): return log[-N:]",
        "N = 0\ndef report(): return log[-N:]",
        "alias = log",
        "add = log.append",
        "both = {'all': log}",
        "import atexit\natexit.register(lambda: print(len(log)))",
        "import atexit\natexit.register(print, log)",
        "class Report:\n    log = log",
        "class Report:\n    log = 1\n    def show(self): return log",
        "def report(): return globals()['lo' + 'g']",
        "def report(): return eval('lo' + 'g')",
        "def report(): return step.__globals__",
        "import sys\ndef report(name): return getattr(sys.modules[__name__], name)",
        "import m\ndef report(): return m.log",
        "import __main__\ndef report(): return __main__.log",
        "everything = vars()",
        "__all__ = ['log']",
        "def size(items): return len(items)\ndef report(): return size(log)",
        "def use(given):\n    global log\n    log = given",
        "other = log = []",
        "if __name__ == '__main__':\n    print(log)",
    ],
)
def test_a_list_that_may_be_read_is_left_alone(program, reader):
    assert program(LOG + reader).refusal()


@pytest.mark.parametrize(
    "other",
    [
        "from m import log\nprint(log)",
        "from m import log as lines\nprint(len(lines))",
        "from m import *\nprint(log)",
        "from .m import log\nprint(log)",
        "import m\nprint(m.log)",
        "import m as job\nprint(job.log[0])",
        "import m\nprint(getattr(m, 'log'))",
        "import m\nprint(getattr(m, input()))",
        "import m\nprint(vars(m))",
        "import m\nprint(m.__dict__)",
        "from . import m\nshow(m)",
        "import importlib\nprint(vars(importlib.import_module('m')))",
        "from m import log\nprint(globals())",
        "print 'Python 2', m.log",
    ],
)
def test_a_read_in_another_module_counts(program, other):
    assert program(LOG, others={"tools/other.py": other}).refusal()


def test_a_list_that_is_passed_on_by_a_package_is_followed(program):
    others = {
        "pkg/__init__.py": "from m import log as lines",
        "use.py": "from pkg import lines\nlen(lines)",
    }
    assert "use.py:2" in program(LOG, others=others).refusal()


@pytest.mark.parametrize(
    "reader",
    [
        "def report(): return router.log",
        "def report(thing): return thing.log",
        "def report(): return getattr(router, 'log')",
        "def report(name): return getattr(router, name)",
        "def report(): return vars(router)",
        "def report(): return router.__dict__",
        "def report(): return '{0.log}'.format(router)",
        "import operator\nread = operator.attrgetter('log')",
        "import pickle\ndef report(): return pickle.dumps({'state': [router]})",
        "import torch\ndef keep(thing): torch.save(thing, 'f')\ndef report(): keep(router)",
        "import pickle\ndef report():\n    same = router\n    return pickle.dumps(same)",
        "import pickle, copy\ndef report(): return pickle.dumps(copy.deepcopy(router))",
        "class Child(Router):\n    def state(self): return dict(self.__dict__)",
        "class App:\n    def __init__(self): self.part = router\n"
        "import pickle\npickle.dumps(App())",
        "router.log = shared",
        "setattr(router, 'log', shared)",
        "def report():\n    match router:\n        case Router(log=[first, *_]): return first",
    ],
)
def test_an_attribute_that_may_be_read_is_left_alone(program, reader):
    assert program(ROUTER + reader, "m.router.log").refusal()


RECORD = """
import dataclasses
@dataclasses.dataclass
class Stats:
    log: list = dataclasses.field(default_factory=list)
stats = Stats()
def step():
    stats.log.append(bytes(99))  #!
"""


@pytest.mark.parametrize(
    "reader",
    [
        "print(stats)",
        "def report(): return stats",
        "def report(): return dataclasses.asdict(stats)",
        "def report(): return stats == Stats()",
        "other = Stats(shared)",
    ],
)
def test_a_dataclass_shows_its_fields(program, reader):
    assert "append" not in program(RECORD, "m.stats.log").text()
    assert program(RECORD + reader, "m.stats.log").refusal()


@pytest.mark.parametrize(
    "text",
    [
        "import weakref\nlog = []\nby_id = weakref.WeakValueDictionary()\n"
        "def step():\n    by_id[1] = item = make()\n    log.append(item)  #!",
        "import tempfile\nlog = []\ndef step():\n    log.append(tempfile.TemporaryDirectory())  #!",
        "import asyncio\nlog = []\ndef step():\n    log.append(asyncio.create_task(work()))  #!",
        "log = []\nclass Row:\n    def __del__(self): print('gone')\n"
        "def step():\n    log.append(Row())  #!",
        "log = []\ndef step():\n    item = object()\n    log.append(item)  #!\n    return id(item)",
    ],
)
def test_a_list_that_keeps_its_items_alive_on_purpose_is_left_alone(program, text):
    assert "alive" in program(text).refusal()


@pytest.mark.parametrize(
    ("text", "holder"),
    [
        ("log = Journal()\ndef step():\n    log.append(1)  #!", "m.log"),
        ("from library import log\ndef step():\n    log.append(1)  #!", "m.log"),
        ("def f(log=[]):\n    log.append(1)  #!\nf(mine)", "m.f.<default log>"),
        ("def step():\n    model.callbacks.append(1)  #!", "m.model.callbacks"),
        ("log = {}\ndef step(k):\n    return log.setdefault(k, make())  #!", "m.log"),
        ("log = {}\ndef step(k):\n    log[k] = make()  #!\n    return log[k - 1]", "m.log"),
        ("log = {'a': mine}\ndef step():\n    log['a'].append(1)  #!", "m.log['a']"),
        ("log = {'a': []}\ndef step():\n    log['a'].append(1)  #!\nprint(log)", "m.log['a']"),
        ("log = {'a': []}\ndef step(k):\n    log[k].append(1)  #!\nprint(log['b'])", "m.log['a']"),
        ("log = {}\ndef step(k):\n    log[k] = mine\n    log[k].append(1)  #!", "m.log"),
        ("log = []\ndef step():\n    log.append(show(log))  #!", "m.log"),
        (
            "def main():\n    log = []\n    log.append(1)  #!\n    return locals()",
            "main().<local log>",
        ),
    ],
)
def test_other_containers_without_proof_are_left_alone(program, text, holder):
    assert not program(text, holder).edits


def test_a_set_that_drops_duplicates_is_needed(program):
    text = "log = set()\ndef step(key):\n    is_new = key not in log\n    log.add(key)  #!"
    assert (
        program(text, kind="set").refusal() == "the program needs this data: log is read at m.py:3"
    )


@pytest.mark.parametrize(
    ("text", "holder", "ending"),
    [
        (LOG, "m.log", "def step():\n    pass\n"),
        (LOG + "def f(log): return log\n", "m.log", "    pass\ndef f(log): return log\n"),
        (LOG + "import math\nmath.log(2)\n", "m.log", "    pass\nimport math\nmath.log(2)\n"),
        (LOG + "log.clear()\n", "m.log", "    pass\nlog.clear()\n"),
        (ROUTER + "serve(router)\n", "m.router.log", "pass\nrouter = Router()\nserve(router)\n"),
        ("log = []\nlog.append(rng.random(3))  #!\n", "m.log", "[]\nrng.random(3)\n"),
        ("log = []\nlog.append({'n': next(c), 'x': float(x)})  #!\n", "m.log", "[]\nnext(c)\n"),
        ("log = []\nlog.append(f() if x else 0)  #!\n", "m.log", "[]\nf() if x else 0\n"),
        ("log = []\nlog.extend(f(x) for x in xs)  #!\n", "m.log", "list((f(x) for x in xs))\n"),
        ("log = {}\nlog[next(c)] = draw()  #!\n", "m.log", "{}\ndraw()\nnext(c)\n"),
        ("log = {}\nlog[len(log)] = bytes(9)  #!\n", "m.log", "log = {}\n"),
        ("log = {}\nlog.setdefault(next(c), []).append(1)  #!\n", "m.log", "{}\nnext(c)\n"),
        ("log = []\nlog += [x]  #!\n", "m.log", "log = []\n"),
        ("import numpy as np\nlog = np.empty(0)\nlog = np.append(log, x)  #!\n", "m.log", "(0)\n"),
        (
            "log = {'a': [], 'b': []}\nlog['a'].append(1)  #!\nf(log['b'])\n",
            "m.log['a']",
            "}\nf(log['b'])\n",
        ),
        (
            "def f():\n    log = []\n    def g(x):\n        log.append(x)  #!\n",
            "m.g.<closure log>",
            "pass\n",
        ),
        (
            "def add(to):\n    to.append(1)  #!\nlog = []\nadd(log)\n",
            "m.log",
            "pass\nlog = []\nadd(log)\n",
        ),
        (
            "log = []\ntry:\n    log.append(int(x))  #!\nexcept ValueError: f()\n",
            "m.log",
            "    int(x)\nexcept ValueError: f()\n",
        ),
    ],
)
def test_a_container_that_is_never_read_is_no_longer_filled(program, text, holder, ending):
    assert program(text, holder).text().endswith(ending)


def test_an_attribute_of_the_same_name_on_another_object_is_still_filled(program):
    text = program(ROUTER + "server.log.append(1)\n", "m.router.log").text()
    assert text.count("append") == 1
    assert "server.log.append(1)" in text


def test_a_list_of_another_module_is_edited_where_it_is_filled(program):
    found = program(
        "import store\nstore.log.append(1)  #!\n", "store.log", others={"store.py": "log = []"}
    )
    assert found.changed() == {"m.py": b"import store\n"}


@pytest.mark.parametrize(
    ("reader", "count"),
    [
        ("def f(): return log[-1]", "1"),
        ("def f(): return log[-1] if log else None", "1"),
        ("def f(): return log[-3], log[-50:], log[-80:-70]", "80"),
        ("def f(): return len(log) >= 20 and log[-20:]", "20"),
        ("def f(): return len(log) > 20 and log[-20:]", "21"),
        ("def f(): return 20 < len(log), min(len(log), 7)", "21"),
        ("def f(): return len(log) == 30", "31"),
        ("def f(): return len(log) > 1_000_000", "1000001"),
        ("N = 5\ndef f(): return log[-2 * N:]", "10"),
        (
            "class C:\n    def __init__(self): self.n = 9\n    def f(self): return log[-self.n:]",
            "9",
        ),
        ("def f():\n    n = 4\n    return log[-n:]", "4"),
    ],
)
def test_a_list_of_which_only_the_newest_items_are_read_is_trimmed(program, reader, count):
    assert f"    log.append(bytes(99))\n    del log[:-{count}]\n" in program(LOG + reader).text()


def test_a_trim_uses_the_name_of_the_window(program):
    assert "del log[:-N]" in program("N = 5\n" + LOG + "def f(): return log[-N:]").text()


WINDOW = """
class Monitor:
    def __init__(self, window=20):
        self.window = window
        self.log = []
    def add(self, x):
        self.log.append(x)  #!
        return self.log[-self.window:]
a, b = Monitor(), Monitor(window=30)
"""


def test_a_window_that_each_object_is_given_is_used_by_its_name(program):
    assert "del self.log[:-self.window]" in program(WINDOW, "m.a.log").text()
    assert "del self.log[:-30]" in program(WINDOW + "x = a.log[-25]", "m.a.log").text()
    assert program(WINDOW + "c = Monitor(size())", "m.a.log").refusal()
    assert program(WINDOW + "a.window = 99", "m.a.log").refusal()


def test_a_loop_over_a_dict_of_lists_is_followed(program):
    text = "log = {'a': []}\nlog['a'].append(1)  #!\nx = [%s for k, v in log.items()]"
    assert "del log['a'][:-2]" in program(text % "v[-2]", "m.log['a']").text()
    assert program(text % "v[0]", "m.log['a']").refusal()
    assert program(text % "k", "m.log['a']").refusal()


def test_a_deque_gets_a_maxlen(program):
    text = "from collections import deque\n" + LOG.replace("[]", "deque()") + "x = log[-2]"
    assert "log = deque(maxlen=2)\n" in program(text, kind="deque").text()


def test_a_dict_is_not_trimmed_for_a_negative_key(program):
    assert program("log = {}\nlog[k] = 1  #!\nx = log[-1]", kind="dict").refusal()
