import pytest

from memwatch.explain.source_search import line_that_empties

LOOPS = """for epoch in epochs:
    {outer}
    for batch in batches:
        self.outputs.append(batch)
        {inner}
{after}
"""


@pytest.mark.parametrize(
    "code", ["self.outputs.clear()", "del self.outputs[:]", "self.outputs = []"]
)
@pytest.mark.parametrize("place", ["outer", "inner", "after"])
def test_only_a_line_of_an_outer_loop_empties_a_holder_in_each_turn(code, place, tmp_path):
    file = tmp_path / "job.py"
    others = dict.fromkeys(["outer", "inner", "after"], "outputs.others.clear()")
    file.write_text(LOOPS.format(**others | {place: code}))
    found = line_that_empties("outputs", (str(file), 4))
    assert found == ((str(file), 2) if place == "outer" else None)
