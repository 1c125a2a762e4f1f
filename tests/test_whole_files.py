"""Every file that is read whole has a limit on its size and its nesting."""

import pytest

from memwatch import MemwatchError, load_run
from memwatch.gate.baselines import load_baseline
from memwatch.session.opening import open_run
from memwatch.settings import find_settings

EVENT = '{"event":"began","format":'


@pytest.mark.parametrize(
    ("load", "start"), [(load_run, "{"), (load_baseline, "{"), (open_run, EVENT)]
)
def test_a_huge_file_is_refused_by_its_size(tmp_path, load, start):
    with (tmp_path / "huge").open("w") as file:
        file.write(start)
        file.truncate(220_000_000)
    with pytest.raises(MemwatchError, match="is over 200 MiB"):
        load(tmp_path / "huge")


@pytest.mark.parametrize(
    ("start", "depth"), [('{"format":', 300), ('{"format":', 100_000), (EVENT, 100_000)]
)
def test_deep_nesting_is_refused(tmp_path, start, depth):
    (tmp_path / "deep").write_text(start + "[" * depth + "]" * depth + "}\n")
    with pytest.raises(MemwatchError, match="nested over 200 levels"):
        open_run(tmp_path / "deep")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "nested over 200 levels"),
        ("a" + ".a" * 50_000 + " = 1", "nested over 200 levels"),
        ("#" * (2 << 20), "is over 1 MiB"),
    ],
    ids=range(3),
)
def test_settings_have_limits_too(tmp_path, text, words):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(MemwatchError, match=words):
        find_settings(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_settings_are_read_as_an_editor_saved_them(tmp_path, encoding):
    text = '[tool.memwatch]\nbaseline = "mémoire.json"\n'
    (tmp_path / "pyproject.toml").write_text(text, encoding=encoding, newline="\r\n")
    assert find_settings(tmp_path).baseline.name == "mémoire.json"
