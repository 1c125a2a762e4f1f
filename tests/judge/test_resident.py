"""RSS that grows by much more than live memory does."""

import made
from msgspec.structs import replace

from memwatch.judge.resident import keeps_freed_memory, with_rss_parts
from memwatch.judge.verdict import judge
from memwatch.model import Diagnosis, Remedy
from memwatch.reports.chart import render_chart
from memwatch.reports.wording import detail_rows, rss_label

MIB = 1 << 20


def judged(**signals):
    return judge("made", made.samples(made.even(60, 1), **signals), made.EXACT)


def small_leak_in_a_large_rss():
    return judged(
        heap=lambda i: 3000 * i,
        reserved=lambda i: 2 * MIB * i,
        rss=lambda i: 20 * MIB * (i > 0) + 2.1 * MIB * i,
    )


def test_the_parts_add_up_and_the_largest_comes_first():
    result = with_rss_parts(small_leak_in_a_large_rss())
    assert result.verdict == "leak" and keeps_freed_memory(result)
    kinds = [part.kind for part in result.rss_parts]
    assert kinds == ["freed", "first_epoch", "unexplained", "live"]
    assert sum(part.bytes for part in result.rss_parts) == result.rss_growth
    assert "118 MiB  freed memory that the allocator keeps" in detail_rows(result)[1].text


def test_a_leak_that_accounts_for_the_rss_is_not_split():
    rising = dict.fromkeys(("heap", "reserved", "rss"), lambda i: 2 * MIB * i)
    assert with_rss_parts(judged(**rising)).rss_parts == []


def test_a_measured_remedy_takes_the_place_of_the_allocator_advice():
    result = small_leak_in_a_large_rss()
    assert "MALLOC_" in with_rss_parts(result).notes[-1]
    tried = Diagnosis(remedies=[Remedy(name="arena_max", bytes_per_iteration=1e6, of_rss=True)])
    assert "MALLOC_" not in str(with_rss_parts(replace(result, diagnosis=tried)).notes)


def test_the_chart_gives_the_rss_of_the_table_and_names_its_shaded_areas():
    result = small_leak_in_a_large_rss()
    drawing = render_chart(result, "svg").decode()
    for label in (f"RSS {rss_label(result)}", "warm-up", "interval of the rate"):
        assert f">{label}<" in drawing
