import pytest

from memwatch import MemwatchError
from memwatch.units import counted, format_size, parse_seconds, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("64B", 64), ("1KB", 1000), ("1 kib", 1024), ("1024", 1024), (1024, 1024), ("1.5G", 3 << 29)],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1,024", "nan", "1e999", "3 parsecs", True])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(MemwatchError, match="not a size"):
        parse_size(text)


def test_times_take_units():
    assert [parse_seconds(text) for text in ("30", "90s", "10m", "1h")] == [30, 90, 600, 3600]


def test_figures_are_short_and_have_no_exponent():
    sizes = [format_size(size) for size in (0, 0.0004321, 0.4, 985.2, 73_000, -5e9)]
    assert sizes == ["0 B", "0.00043 B", "0.4 B", "985 B", "71.3 KiB", "-4.66 GiB"]
    assert [counted(1, "item"), counted(2500, "process")] == ["1 item", "2,500 processes"]
