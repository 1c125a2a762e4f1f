"""Figures, hooks and tasks are released on every path out, unless something still uses them."""

import pytest


@pytest.fixture
def figure(program):
    def figure(text):
        text = f"import matplotlib.pyplot as plt\n{text}\n"
        return program(text, "matplotlib._pylab_helpers.Gcf.figs", library="matplotlib")

    return figure


def test_a_figure_is_closed_on_every_path(figure):
    text = (
        "def step():\n    fig, ax = plt.subplots()  #!\n    if x:\n"
        "        return 1\n    # save\n    fig.savefig(f)"
    )
    assert (
        figure(text)
        .text()
        .endswith(
            "    fig, ax = plt.subplots()\n    try:\n        if x:\n            return 1\n"
            "        # save\n        fig.savefig(f)\n    finally:\n        plt.close(fig)\n"
        )
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def step():\n    plt.figure()  #!\n    plt.plot(x)", "    figure = plt.figure()\n"),
        ("def step():\n    _, ax = plt.subplots()  #!\n    ax.plot(x)", "figure, ax = plt"),
        ("for x in xs:\n    fig = plt.figure()  #!\n    plt.plot(x)", "        plt.close(fig)\n"),
        ("def step():\n    f = plt.figure()  #!\n    draw()\ndef draw(): plt.plot(x)", "close(f)"),
        ("def step():\n    f, ax = plt.subplots()  #!\n    return len(ax.lines)", "close(f)"),
        (
            "def step():\n    f = plt.figure()  #!\n    return size(f)\ndef size(f): return f.dpi",
            "close(f)",
        ),
        (
            "def make():\n    fig = plt.figure()  #!\n    return fig\n"
            "def step():\n    made = make()\n    made.savefig(f)",
            "    return fig\ndef step():\n    made = make()\n    try:",
        ),
    ],
)
def test_other_ways_to_make_a_figure(figure, text, expected):
    assert expected in figure(text).text()


@pytest.mark.parametrize(
    "text",
    [
        "def step():\n    fig = plt.figure()  #!\n    return fig",
        "def step():\n    return plt.figure()  #!",
        "def step():\n    fig, ax = plt.subplots()  #!\n    return ax",
        "def step():\n    fig, ax = plt.subplots()  #!\n    return {'plot': fig}",
        "def step():\n    fig = plt.figure()  #!\n    figures.append(fig)",
        "def step(self):\n    fig = plt.figure()  #!\n    self.last = fig",
        "def step():\n    global fig\n    fig = plt.figure()  #!\n    fig.clf()",
        "def step():\n    plt.figure()  #!\n    plt.plot(x)\n"
        "def report(): return plt.get_fignums()",
        "def step():\n    plt.figure()  #!\n    plt.plot(x)\ndef report(): plt.savefig(f)",
        "def step():\n    plt.figure()  #!\n    plt.plot(x)\nstep()\nplt.show()",
        "def step():\n    plt.figure(n)  #!\n    plt.plot(x)",
        "def step():\n    if x:\n        fig = plt.figure()  #!\n    fig.savefig(f)",
        "def step():\n    if x:\n        plt.figure()  #!\n    plt.savefig(f)",
        "def draw():\n    plt.figure()  #!\n    plt.plot(x)\n"
        "def step():\n    draw()\n    plt.savefig(f)",
    ],
)
def test_a_figure_that_may_still_be_used_stays_open(figure, text):
    assert figure(text).refusal()


@pytest.fixture
def hook(program):
    return lambda text: program(text, "m.net._forward_hooks", library="torch", known="AddedHooks")


STEP = (
    "def step():\n    seen = {{}}\n"
    "    net.register_forward_hook({})  #!\n    net(x)\n    return {}\n"
)
RECORDS = "lambda m, i, o: seen.update(y=o)"


@pytest.mark.parametrize(
    "text",
    [
        STEP.format(RECORDS, "seen['y']"),
        STEP.format("into(seen)", "1")
        + "def into(d):\n    def f(m, i, o): d['y'] = o.detach()\n    return f",
        "last = {}\ndef f(m, i, o): last['y'] = o\n" + STEP.format("f", "last['y']"),
    ],
)
def test_a_hook_that_only_records_is_removed(hook, text):
    text = hook(text).text()
    assert "    handle = net.register_forward_hook(" in text
    assert "    finally:\n        handle.remove()\n" in text


def test_a_hook_that_a_training_loop_registers_is_removed_in_each_turn(hook):
    text = f"seen = {{}}\nfor x in xs:\n    net.register_forward_hook({RECORDS})  #!\n    net(x)\n"
    assert hook(text + "    f(seen['y'])\n").text().endswith("finally:\n        handle.remove()\n")
    assert hook(text + "net(z)\nf(seen['y'])").refusal()
    assert hook(text.replace("update(y=o)", "append(o)")).refusal()


def test_hooks_that_a_loop_registers_are_all_removed(hook):
    text = (
        "def step():\n    seen = []\n    for layer in net:\n"
        "        layer.register_forward_hook(lambda m, i, o: seen.append(o))  #!\n    net(x)\n"
    )
    assert (
        hook(text)
        .text()
        .endswith(
            "    handles = []\n    for layer in net:\n"
            "        handles.append(layer.register_forward_hook(lambda m, i, o: seen.append(o)))\n"
            "    try:\n        net(x)\n    finally:\n"
            "        for handle in handles:\n            handle.remove()\n"
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        STEP.format("lambda m, i, o: o * 2", "1"),
        STEP.format("lambda m, i, o: print(o)", "1"),
        STEP.format(RECORDS, "seen"),
        STEP.format("unknown", "1"),
        "def f(m, i, o): o.mul_(2)\n" + STEP.format("f", "1"),
        "def f(m, i, o): o += 1\n" + STEP.format("f", "1"),
        "def f(m, i, o): o[0] = 1\n" + STEP.format("f", "1"),
        "def f(m, i, o):\n    global n\n    n += 1\n" + STEP.format("f", "1"),
        "def f(m, i, o): log.append(o)\n" + STEP.format("f", "len(log)"),
        "def f(m, i, o): last['n'] = last['n'] + 1\n" + STEP.format("f", "last['n']"),
        "def f(m, i, o): last['y'] = o\ndef report(): net(x); return last['y']\n"
        + STEP.format("f", "1"),
        "def attach():\n    net.register_forward_hook(lambda m, i, o: None)  #!",
    ],
)
def test_a_hook_that_matters_later_stays(hook, text):
    assert hook(text).refusal()


@pytest.fixture
def task(program):
    def task(body, rest=""):
        text = f"import asyncio\nasync def step():\n    {body}\n{rest}\n"
        return program(text, "m.stop._waiters", "deque", library="asyncio", grows="Task")

    return task


RACE = "a = asyncio.create_task({})  #!\n    await asyncio.wait([a, b], return_when=FIRST)"


@pytest.mark.parametrize(
    ("body", "rest", "name"),
    [
        (RACE.format("stop.wait()"), "", "a"),
        (RACE.format("queue.get()"), "queue = asyncio.Queue()", "a"),
        (RACE.format("idle()"), "async def idle():\n    while True: await asyncio.sleep(9)", "a"),
        ("asyncio.create_task(asyncio.sleep(999))  #!\n    await work()", "", "task"),
        ("await asyncio.wait([asyncio.create_task(stop.wait()), b])  #!\n    f()", "", "task"),
    ],
)
def test_a_task_that_only_waits_is_cancelled(task, body, rest, name):
    assert f"    finally:\n        {name}.cancel()\n" in task(body, rest).text()


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        (RACE.format("later()"), "async def later():\n    await stop.wait()\n    print('bye')"),
        (RACE.format("later()"), "async def later():\n    await stop.wait()\n    state.done = 1"),
        (RACE.format("queue.get()"), "queue = asyncio.Queue()\ndef feed(): queue.put_nowait(1)"),
        (RACE.format("stop.wait()") + "\n    return a", ""),
        (RACE.format("stop.wait()") + "\n    tasks.add(a)", ""),
        (RACE.format("stop.wait()") + "\n    a.add_done_callback(f)", ""),
        (
            "a = asyncio.create_task(stop.wait())  #!\n"
            "    done, rest = await asyncio.wait([a])\n    return rest",
            "",
        ),
        (RACE.format("stop.wait()"), "def report(): return len(asyncio.all_tasks())"),
    ],
)
def test_a_task_that_may_still_matter_goes_on(task, body, rest):
    assert task(body, rest).refusal()
