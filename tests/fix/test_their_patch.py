"""Somebody else's patch needs the same proof as memwatch's own."""

import pytest

from memwatch.fix.source import Unsafe
from memwatch.fix.their_patch import proof_for

ADD = "log.append(make())  #!"
WINDOW = f"log = []\ndef step():\n    {ADD}\n    return log[-50:]\n"
SEEN = f"log = []\ndef step(key):\n    {ADD}\n    return key in log\n"
TOTAL = f"log = []\ndef step():\n    {ADD}\n    return sum(log) / len(log)\n"


@pytest.fixture
def proof(program):
    def proof(before, after, keeps_the_values=False, **found):
        causes = (program(text, **found).cause for text in (before, after))
        return proof_for(*causes, keeps_the_values=keeps_the_values)

    return proof


@pytest.mark.parametrize(
    "patched",
    [
        WINDOW.replace(ADD, f"{ADD}\n    del log[:-50]"),
        WINDOW.replace(ADD, f"{ADD}\n    if len(log) > 60: log.pop(0)"),
        WINDOW.replace(ADD, f"{ADD}\n    log[:] = log[-50:]"),
        WINDOW.replace("[]", "deque(maxlen=50)").replace("log[-50:]", "list(log)"),
    ],
)
def test_a_patch_that_keeps_what_is_read_has_proof(proof, patched):
    assert "reads only the newest 50 items" in proof(WINDOW, patched)


@pytest.mark.parametrize(
    ("original", "patched"),
    [
        (WINDOW, WINDOW.replace(ADD, f"{ADD}\n    del log[:-49]")),
        (WINDOW, WINDOW.replace(ADD, f"{ADD}\n    if len(log) > 9999: log.clear()")),
        (SEEN, SEEN.replace("[]", "deque(maxlen=10**7)")),
        (SEEN, SEEN.replace(ADD, f"{ADD}\n    del log[:-99999]")),
        (SEEN, SEEN.replace(ADD, f"if len(log) < 9999: {ADD}")),
        (SEEN, SEEN.replace(ADD, "pass")),
        (SEEN, SEEN.replace("log", "recent").replace("[]", "deque(maxlen=9999)")),
        (TOTAL, TOTAL.replace("[]", "deque(maxlen=9999)")),
        (TOTAL, TOTAL.replace("log", "recent").replace("[]", "deque(maxlen=9999)")),
    ],
)
def test_a_patch_that_drops_needed_data_has_none_even_if_a_short_run_agrees(
    proof, original, patched
):
    with pytest.raises(Unsafe):
        proof(original, patched, keeps_the_values=True)


def test_a_running_total_may_replace_a_list(proof):
    patched = "total = n = 0\ndef step():\n    global total, n\n    total += make()\n    n += 1\n"
    assert "read only for totals" in proof(TOTAL, patched + "    return total / n")


def test_smaller_items_need_the_same_values(proof):
    patched = TOTAL.replace("make()", "make().item()")
    assert proof(TOTAL, patched, keeps_the_values=True) == "the patch removes nothing from log"
    with pytest.raises(Unsafe, match="needs this data"):
        proof(TOTAL, patched)


def test_a_detached_graph_must_not_be_needed_later(proof):
    original = TOTAL + "def finish(): log[0].backward()"
    with pytest.raises(Unsafe, match="backward"):
        proof(original, original.replace("make()", "make().detach()"), True, keeps="its graph")
