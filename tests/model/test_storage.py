"""Files of every released format keep opening, whole."""

import json

import made
import msgspec

from memwatch import load_run, save_run
from memwatch.gate.baselines import load_baseline


def is_kept_in(saved, loaded):
    if isinstance(saved, dict):
        return all(key in loaded and is_kept_in(value, loaded[key]) for key, value in saved.items())
    if isinstance(saved, list):
        return len(saved) == len(loaded) and all(map(is_kept_in, saved, loaded))
    return saved == loaded


def test_a_run_comes_back_as_it_was_saved_whatever_its_text(tmp_path):
    run = made.run(made.result("caf\xe9 \udcff \x00", 100))
    save_run(run, tmp_path / "run.json")
    assert load_run(tmp_path / "run.json") == run


def test_every_format_opens_whole(repository):
    loaders = {"1-run": load_run, "1-baseline": load_baseline, "2-baseline": load_baseline}
    for name, load in loaders.items():
        path = repository / "tests" / "samples" / f"format-{name}.json"
        assert is_kept_in(json.loads(path.read_text()), msgspec.to_builtins(load(path)))
