"""Page cache, limits and percentages, as monitoring systems name them."""

import json

import pytest

from memwatch import MemwatchError

MIB, GIB, UNIX = 1 << 20, 1 << 30, 1_773_478_800
LEAK = pytest.approx(600 * MIB, rel=0.01)


def rising(n):
    return (800 + 5 * n) * MIB


def level(_):
    return 500 * MIB


def both(n):
    return rising(n) + level(n)


def as_json(*series):
    result = [
        {
            "metric": {"__name__": name, **labels},
            "values": [[UNIX + 30 * n, str(size(n))] for n in range(120)],
        }
        for name, size, labels in ((*one, {"pod": "a"})[:3] for one in series)
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def as_columns(*series):
    rows = [[UNIX + 30 * n, *(size(n) for _, size in series)] for n in range(120)]
    return "\n".join(",".join(map(str, row)) for row in [["time", *dict(series)], *rows])


def as_rows(*series):
    rows = (f"{UNIX + 30 * n},{name},{size(n)}" for n in range(120) for name, size in series)
    return "\n".join(["time,metric,value", *rows])


def verdicts(found):
    return [result.verdict for result in (found if isinstance(found, list) else [found])]


USAGE, CACHE = "container_memory_usage_bytes", "container_memory_cache"
RSS, WORKING_SET = "container_memory_rss", "container_memory_working_set_bytes"
LIMIT = "container_spec_memory_limit_bytes"
every_layout = pytest.mark.parametrize("layout", [as_json, as_columns, as_rows])


@every_layout
@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ([(USAGE, both), (CACHE, rising), (RSS, level), (WORKING_SET, level)], ["clean"] * 2),
        ([(USAGE, both), (WORKING_SET, level)], ["clean"]),
        ([(USAGE, both), (CACHE, rising)], ["clean"]),
        ([(WORKING_SET, both), (CACHE, rising), (RSS, level)], ["clean"]),
        ([(USAGE, both), (CACHE, level)], ["leak"]),
        ([(USAGE, both), (CACHE, level), (RSS, rising)], ["leak"]),
        ([(WORKING_SET, both), (CACHE, level), (RSS, level)], ["leak", "clean"]),
        ([("system.mem.used", level), ("system.mem.cached", rising)], ["clean"]),
    ],
    ids=range(8),
)
def test_page_cache_is_no_leak_and_hides_none(diagnose, layout, series, expected):
    assert verdicts(diagnose(layout(*series))) == expected


def test_a_panel_with_plain_titles_shows_page_cache_too(diagnose):
    sizes = {"RSS": level, "Cache": rising, "Usage": both}
    columns = [(f"{title} (bytes)", size) for title, size in sizes.items()]
    assert verdicts(diagnose(as_columns(*columns))) == ["clean"]


def test_a_counter_of_bytes_is_no_limit(diagnose):
    text = as_json((RSS, rising), ("go_memstats_alloc_bytes_total", lambda n: 2 * GIB + n * MIB))
    assert diagnose(text).forecast.limit == 64 * GIB


def test_a_total_with_nothing_beside_it_is_judged_with_a_warning(diagnose):
    result = diagnose(as_json((USAGE, rising), (RSS, level, {"pod": "b"})))[0]
    assert result.verdict == "leak" and "counts page cache" in result.log.curve.remarks[0]


def test_a_label_can_say_that_memory_is_cache(diagnose):
    name = "system_memory_usage_bytes"
    text = as_json((name, level, {"state": "used"}), (name, rising, {"state": "cached"}))
    assert verdicts(diagnose(text)) == ["clean"]


@every_layout
def test_the_limit_in_the_file_is_forecast(diagnose, layout):
    forecast = diagnose(layout((RSS, rising), (LIMIT, lambda _: 2 * GIB))).forecast
    assert (forecast.limit, forecast.source) == (2 * GIB, "the file's limit")


def test_each_pod_has_its_own_limit_from_any_exporter(diagnose):
    def limit(pod, resource, size):
        labels = {"pod": pod, "job": "kube-state-metrics", "resource": resource}
        return "kube_pod_container_resource_limits", lambda _: size, labels

    pods = [(RSS, rising, {"pod": pod, "job": "kubelet"}) for pod in "abc"]
    limits = [limit("a", "memory", 2 * GIB), limit("a", "cpu", 4), limit("b", "memory", 3 * GIB)]
    results = diagnose(as_json(*pods, *limits, (LIMIT, lambda _: 0, {"pod": "c"})))
    assert [result.forecast.limit / GIB for result in results] == [2, 3, 64]


@pytest.mark.parametrize(
    ("title", "unit"),
    [
        ("MemoryUtilized", MIB),
        ("kubernetes.io/container/memory/used_bytes", 1),
        ("agent.googleapis.com/memory/bytes_used", 1),
        ("Memory working set (Avg)", 1),
        ("Private Bytes", 1),
        ("Memory utilization (MiB)", MIB),
    ],
)
def test_the_names_of_cloud_dashboards_are_memory(diagnose, title, unit):
    assert diagnose(as_columns((title, lambda n: rising(n) // unit))).bytes_per_hour == LEAK


def test_what_ecs_calls_reserved_is_the_limit(diagnose):
    text = as_columns(("MemoryUtilized", lambda n: 800 + 5 * n), ("MemoryReserved", lambda _: 2048))
    assert diagnose(text).forecast.limit == 2 * GIB


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("MemoryUtilization", lambda share: 100 * share),
        ("mem_used_percent", lambda share: 100 * share),
        ("Memory", lambda share: f"{100 * share}%"),
        ("run.googleapis.com/container/memory/utilizations", float),
    ],
)
@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_percentage_needs_the_size_that_it_is_a_share_of(diagnose, title, cell, is_chosen):
    text = as_columns((title, lambda n: cell(rising(n) / (2 * GIB))))
    column = title if is_chosen else None
    for unit in (None, MIB):
        with pytest.raises(MemwatchError, match=r"is a percentage, not a size; .* --limit 2GiB$"):
            diagnose(text, column=column, unit=unit)
    assert diagnose(text, column=column, limit=2 * GIB).bytes_per_hour == LEAK


def test_small_bare_figures_may_be_a_percentage(project):
    project.write("m.csv", as_columns(("Memory", lambda n: 100 * rising(n) / (2 * GIB))))
    refusal = project.refusal("diagnose", "m.csv")
    assert "--unit %" in refusal and "MiB" not in refusal
    done = project.run("m.csv", "--unit", "%", "--limit", "2GiB", command="diagnose")
    assert done.results["m.csv"]["bytes_per_hour"] == LEAK
