"""A cache gets a limit only if no caller can tell a result that is computed again."""

import pytest

HEAD = "import functools, itertools, os, random, time\nimport numpy as np\n"


@pytest.fixture
def cached(program):
    def cached(body, rest="def step(): return len(f(1))"):
        text = f"{HEAD}@functools.cache\ndef f(x):\n    {body}  #!\n{rest}\n"
        return program(text, "m.f", "functools cache")

    return cached


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        ("return [x[i : i + 3] for i in range(len(x))]", "n = len(f('a'))"),
        ("return np.full(9, x) * SCALE", "SCALE = 2\ntotal = 0\ntotal += f(1).sum()"),
        ("return np.random.default_rng(x).random(9)", "y = f(1) * 2\ny[0] = 1"),
        ("rng = np.random.default_rng(x); return rng.normal(size=3)", ""),
        ("out = []; out.append(x); return out", "kept = []\nkept.append(f(1))"),
        ("return g(x).lower().split()", "def g(x): return str(x)"),
        ("return TABLE[x] + 1", "TABLE = {1: 2}\nmissing = f(1) is None"),
    ],
)
def test_the_cache_of_a_pure_function_gets_a_limit(cached, body, rest):
    assert "@functools.lru_cache(maxsize=128)\ndef f" in cached(body, rest).text()


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        ("return random.random()", ""),
        ("return np.random.rand(3)", ""),
        ("return np.random.default_rng().random(3)", ""),
        ("return rng.random(3)", "rng = np.random.default_rng(0)"),
        ("own = rng; return own.random(3)", "rng = np.random.default_rng(0)"),
        ("return time.time()", ""),
        ("return next(ids)", "ids = itertools.count()"),
        ("return list(zip(x, ids))", "ids = itertools.count()"),
        ("return open(x).read()", ""),
        ("return os.environ[x]", ""),
        ("print(x); return x", ""),
        ("global n; n += 1; return n", "n = 0"),
        ("counts[x] = 1; return x", "counts = {}"),
        ("names.append(x); return len(names)", "names = []"),
        ("x.seen = True; return 1", ""),
        ("return x * scale", "scale = 1\ndef tune():\n    global scale\n    scale = 2"),
        ("return x * epoch", "for epoch in range(9): pass"),
        ("return x * config['scale']", "config = {}\ndef tune(): config['scale'] = 2"),
        ("return x * config.scale", "def tune(): config.scale = 2"),
        ("return x @ weights", "weights = np.ones(3)\ndef tune(w=weights): w *= 2"),
        ("return x @ weights", "weights = np.ones(3)\ndef tune(w): w -= 1\ndef t(): tune(weights)"),
        ("return table.get(x)", "table = {}\ndef tune(): table.update(a=1)"),
        ("return model(x)", "model = load()"),
        ("return g(x)", "def g(x): return random.random()"),
        ("return sorted(x, key=g)", "def g(x): return random.random()"),
        ("return Session(x)", "class Session: pass"),
        ("return object()", ""),
        ("return iter(x)", ""),
        ("return (c for c in x)", ""),
        ("return map(str, x)", ""),
        ("return f(x - 1) + f(x - 2)", ""),
        ("return []", "def step(): f(1).append(2)"),
        ("return [0]", "def step():\n    row = f(1)\n    row[0] += 1"),
        ("return np.zeros(3)", "def step():\n    row = f(1)\n    row += 1"),
        ("return np.zeros(3)", "def step(): np.add(1, 1, out=f(1))"),
        ("return [0]", "def g(): return f(1)\ndef h(row): row.clear()\ndef step(): h(g())"),
        ("return [0]", "rows = [f(1)]\ndef step():\n    for row in rows: row.append(1)"),
        ("return [0]", "def step(): return f(1) is f(1)"),
        ("return [0]", "def step(): return id(f(1))"),
        ("return [0]", "def step(): return f.cache_info().currsize"),
        ("return [0]", "g = f"),
    ],
)
def test_other_caches_are_left_alone(cached, body, rest):
    assert cached(body, rest).refusal()


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("from functools import cache\n@cache", "import lru_cache\n@lru_cache(maxsize=128)"),
        ("from functools import lru_cache\n@lru_cache(None)", "@lru_cache(128)"),
        ("import functools as ft\n@ft.lru_cache(typed=True, maxsize=None)", "True, maxsize=128)"),
        ("from functools import cache\ng = cache(len)\n@cache", "import cache, lru_cache\n"),
    ],
)
def test_each_spelling_of_the_decorator_is_edited(program, head, expected):
    assert expected in program(f"{head}\ndef f(x): return x  #!", "m.f", "functools cache").text()


@pytest.mark.parametrize(
    "body",
    [
        "if x not in memo:\n        memo[x] = [x] * 9  #!\n    return memo[x]",
        "if x in memo:\n        return memo[x]\n    y = [x] * 9\n    memo[x] = y  #!\n    return y",
        "y = memo.get(x)\n    if y is None:\n        y = [x] * 9\n"
        "        memo[x] = y  #!\n    return y",
        "key = (x, z)\n    if key not in memo:\n"
        "        memo[key] = [x] * z  #!\n    return memo[key]",
    ],
)
def test_a_dict_of_results_gets_a_limit(program, body):
    space = {}
    exec(program(f"memo = {{}}\ndef f(x, z=9):\n    {body}", "m.memo", "dict").text(), space)
    assert [space["f"](x % 300) for x in range(900)] == [[x % 300] * 9 for x in range(900)]
    assert len(space["memo"]) == 128


@pytest.mark.parametrize(
    "body",
    [
        "if x not in memo:\n        memo[x] = len(memo)  #!\n    return memo[x]",
        "if x not in memo:\n        memo[x] = z  #!\n    return memo[x]",
        "if x not in memo:\n        memo[x] = next(ids)  #!\n    return memo[x]",
        "if x % 9 not in memo:\n        memo[x % 9] = x  #!\n    return memo[x % 9]",
        "if x in memo:\n        return None\n    memo[x] = x  #!\n    return x",
        "if x not in memo:\n        memo[x] = []  #!\n    return memo[x]\nf(1).append(2)",
        "if x not in memo:\n        memo[x] = x  #!\n    return memo[x]\nprint(len(memo))",
        "if x not in memo:\n        memo[x] = x  #!\n    return memo[x]\nmemo = dict(a=1)",
    ],
)
def test_a_dict_that_is_more_than_a_cache_is_left_alone(program, body):
    assert program(f"memo = {{}}\ndef f(x, z=9):\n    {body}", "m.memo", "dict").refusal()
