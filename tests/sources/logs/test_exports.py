"""Files in the shape of real exports. Each has a leak of 600 MiB per hour, unless it says not."""

import json
import random
from datetime import datetime, timedelta

import pytest

from memwatch import MemwatchError

MIB = 1 << 20
START, UNIX = datetime(2026, 3, 14, 9), 1_773_478_800
LEAK = pytest.approx(600 * MIB, rel=0.01)


def mib(n):
    return round(800 + 5 * n + random.Random(n).uniform(-1, 1), 1)


def at(n):
    return START + timedelta(seconds=30 * n)


def lines(header, row, count=120):
    return "\n".join([header, *map(row, range(count))]) + "\n"


def verdicts(results):
    return {result.name.removeprefix("log:"): result.verdict for result in results}


def prometheus(*series):
    result = [
        {"metric": labels, "values": [[UNIX + 30 * n, str(size(n))] for n in range(*span)]}
        for labels, size, span in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


ONE_SERIES = {
    "a duration before the clock": lines(
        "step_time,timestamp,rss_mib", lambda n: f"{30 + n / 50},{at(n)},{mib(n)}"
    ),
    "a constant start time": lines(
        "start_time,elapsed,rss_mib", lambda n: f"{START},{30 * n},{mib(n)}"
    ),
    "Unix time called epoch": lines("epoch,rss_mib", lambda n: f"{UNIX + 30 * n},{mib(n)}"),
    "a date and a time": lines(
        "Date,Time,RSS (MiB)", lambda n: f"{at(n):%d/%m/%Y},{at(n):%H:%M:%S},{mib(n)}"
    ),
    "dates under any title": lines("when,rss_mib", lambda n: f"{at(n)},{mib(n)}"),
    "a row of units": lines("time,memory\nmin,MiB", lambda n: f"{n / 2},{mib(n)}"),
    "a numbered row": lines("index,time,rss_mib", lambda n: f"{n},{30 * n},{mib(n)}"),
    "a card's load": lines("time,gpu,rss_mib", lambda n: f"{30 * n},{90 + n % 3},{mib(n)}"),
    "a name in two spellings": lines(
        "time,pod,rss_mib", lambda n: f"{30 * n},{'web' if n else 'WEB.'},{mib(n)}"
    ),
    "a repeated header": lines(
        "time,rss_mib", lambda n: f"{30 * n},{mib(n)}" + "\ntime,rss_mib" * (n % 9 == 8)
    ),
    "Kubernetes": lines(
        "time,cpu,memory",
        lambda n: (
            f"{30 * n},{250 + n}m,"
            + (f"{mib(n) / 1024:.4f}Gi", f"{mib(n):.0f}Mi", f"{mib(n) * MIB * 1000:.0f}m")[n % 3]
        ),
    ),
    "docker stats": lines(
        "Time,Name,CPU %,MEM USAGE / LIMIT,MEM %,NET I/O,BLOCK I/O",
        lambda n: f"{at(n)},web,5%,{mib(n)}MiB / 2GiB,{n}%,{n}MB / 1MB,{9 * n}MB / 0B",
    ),
    "other bytes": lines(
        "time,cpu_mem_mib,net_rx_bytes,disk_used_gb,mem_free_mib,checkpoint_mb",
        lambda n: f"{30 * n},{mib(n)},{n * 10**8},{n},{9000 - mib(n)},{50 * n}",
    ),
    "Weights & Biases": lines(
        ",".join(
            ['"Relative Time (Process)"']
            + [f'"free-wind-7 - system/proc.memory.rssMB{end}"' for end in ("", "__MIN", "__MAX")]
        ),
        lambda n: f'"{30 * n + 0.12}","{mib(n)}","{mib(n)}","{mib(n)}"',
    ),
    "a percentage beside it": lines(
        "_runtime,system.memory,system.proc.memory.rssMB", lambda n: f"{30 * n},{n / 2},{mib(n)}"
    ),
    "Grafana with labels": lines(
        '"Time","container_memory_working_set_bytes{pod=""a"", node=""disk-1:9100""}"',
        lambda n: f"{(UNIX + 30 * n) * 1000},{mib(n) * MIB:.0f}",
    ),
    "a metric in each row": lines(
        "time,metric,value", lambda n: f"{30 * n},rss_mib,{mib(n)}\n{30 * n},loss,{n}"
    ),
    "Prometheus": prometheus(({}, lambda n: mib(n) * MIB if n != 9 else "NaN", [120])),
    "logging": lines(
        "Created device /gpu:0 with 38000 MB memory",
        lambda n: f"{at(n)},123 INFO step {n}, time: 3s, loss: 0.1, rss: {mib(n):,} MiB",
    ),
    "a log with colours": lines(
        "start", lambda n: f"[{at(n):%H:%M:%S}] \x1b[1mMemory usage:\x1b[0m {mib(n)}MiB (5%)"
    ),
    "JSON lines": lines(
        "", lambda n: json.dumps({"time": UNIX + 30 * n, "loss": 0.1, "rss_mib": mib(n)})
    ),
}


@pytest.mark.parametrize("export", ONE_SERIES)
def test_the_clock_and_the_memory_are_found(diagnose, export):
    result = diagnose(ONE_SERIES[export])
    assert (result.verdict, result.bytes_per_hour) == ("leak", LEAK)
    assert result.log.curve.seconds == pytest.approx(119 * 30)


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (lines("epoch,epoch_time,rss_mib", lambda n: f"{n},{29 + n % 3},{mib(n)}"), "epoch"),
        (lines("epoch,time,rss_mib", lambda n: f"{n},{30 + n / 9},{mib(n)}"), "epoch"),
        (lines("Step,rss_mib", lambda n: f"{n},{mib(n)}"), "step"),
        (lines("epoch,batch,rss_mib", lambda n: f"{n // 40},{n % 40},{mib(n)}"), "sample"),
        (lines("", lambda n: f"Epoch {n}/120\n9/9 - 30s - loss: 0.1\nRSS: {mib(n)} MiB"), "epoch"),
        (lines("", lambda n: f"GPU 0 memory used: {mib(n)} MiB / 16000 MiB"), "sample"),
        (lines("epoch_time,rss_mib", lambda n: f"{29 + n % 3},{mib(n)}"), "sample"),
        (lines("", lambda n: f"Memory usage after epoch {n}: {mib(n)} MiB"), "epoch"),
        (lines("", lambda n: f"step {n}: using {mib(n)} MiB of memory"), "sample"),
        (lines("", lambda n: f"VmRSS:\t {mib(n) * 1024:.0f} KiB\nVmSize:\t {n}00 kB"), "sample"),
    ],
    ids=range(10),
)
def test_without_a_clock_there_is_no_rate_per_hour(diagnose, text, unit):
    result = diagnose(text)
    assert (result.verdict, result.unit, result.bytes_per_hour) == ("leak", unit, None)
    assert result.bytes_per_iteration == pytest.approx(5 * MIB, rel=0.01)


def cards(header, row):
    def both(n):
        stamp = f"{at(n):%Y/%m/%d %H:%M:%S}"
        return f"{stamp}.120, {row(0, mib(n))}\n{stamp}.121, {row(1, 0)}"

    return lines(f"timestamp, {header}", both)


SEVERAL_SERIES = {
    "cards": cards("index, memory.used [MiB]", lambda card, size: f"{card}, {size} MiB"),
    "cards without an index": cards("name, memory.used [MiB]", lambda _, size: f"A100, {size}"),
    "ranks": lines(
        "step,time,rank,rss_mib", lambda n: f"{n},{30 * n},0,{mib(n)}\n{n},{30 * n},1,7"
    ),
    "a label of any title": lines(
        "time,tenant,rss_mib", lambda n: f"{30 * n},x,{mib(n)}\n{30 * n},y,500"
    ),
    "pods with any name": lines(
        "Time,request-cpu-0,memory-store", lambda n: f"{at(n)},{mib(n)} MiB,500 MiB"
    ),
    "a pod that starts late": lines(
        "Time,b,a", lambda n: f"{at(n)},{f'{mib(n)} MiB' * (n > 1500)},500 MiB", 1700
    ),
    "unformatted pods": lines(
        "Time,trainer-a,trainer-b", lambda n: f"{at(n)},{mib(n) * MIB:.0f},{500 * MIB}"
    ),
    "cards in one line": lines("", lambda n: f"{at(n)} cuda:0 used {mib(n)}MiB, cuda:1 used 9MiB"),
    "ranks in a log": lines(
        "", lambda n: f"{at(n)} [rank 0] rss={mib(n)}MiB\n{at(n)} [rank 1] rss=500MiB"
    ),
    "Prometheus": prometheus(
        ({"__name__": "container_memory_rss", "pod": "a"}, lambda n: mib(n) * MIB, [120]),
        ({"__name__": "container_memory_rss", "pod": "b"}, lambda n: 500 * MIB, [120]),
        ({"__name__": "container_network_receive_bytes_total"}, lambda n: n * 10**8, [120]),
    ),
}


@pytest.mark.parametrize("export", SEVERAL_SERIES)
def test_each_series_is_judged_alone(diagnose, export):
    leaking, level = diagnose(SEVERAL_SERIES[export])
    assert (leaking.verdict, leaking.bytes_per_hour, level.verdict) == ("leak", LEAK, "clean")


def test_a_card_is_forecast_against_its_own_memory_or_not_at_all(diagnose):
    text = cards(
        "index, memory.total [MiB], memory.used [MiB]", lambda card, size: f"{card}, 4096, {size}"
    )
    forecast = diagnose(text)[0].forecast
    assert (forecast.limit, forecast.source) == (4096 * MIB, "the card's memory")
    assert diagnose(SEVERAL_SERIES["cards"])[0].forecast is None


UNNAMED = lines("time,rss_mib", lambda n: f"{30 * n},500\n{30 * n},{mib(n)}")
TWO_LABELS = lines(
    "time,name,task,rss_mib", lambda n: f"{30 * n},phase{n},a,{mib(n)}\n{30 * n},phase{n},b,500"
)


@pytest.mark.parametrize(
    ("text", "flag", "choice", "verdict"),
    [
        (
            lines("time,rss", lambda n: f"{30 * n},{12_288_000 + 5120 * n}"),
            "--unit KiB",
            {"unit": 1024},
            "leak",
        ),
        (
            lines("time,rss", lambda n: f"{n},{mib(n) if n < 90 else f'{mib(n) / 1024}Gi'}"),
            "--unit",
            {"unit": MIB},
            "leak",
        ),
        (UNNAMED, "--by", {"by": ("none",)}, "clean"),
        (
            lines("tick,rss_mib", lambda n: f"{30 * n},{mib(n)}"),
            "--time-column",
            {"time_column": "tick"},
            "leak",
        ),
        (
            lines("time,rss_mib,output_mb", lambda n: f"{30 * n},500,{mib(n)}"),
            "--column",
            {"column": "rss_mib"},
            "clean",
        ),
    ],
    ids=range(5),
)
def test_a_file_with_two_readings_names_the_flag_that_settles_it(
    diagnose, text, flag, choice, verdict
):
    with pytest.raises(MemwatchError, match=flag):
        diagnose(text)
    assert diagnose(text, **choice).verdict == verdict


def test_by_replaces_the_labels_that_were_found(diagnose):
    found = verdicts(diagnose(TWO_LABELS, by=("task",)))
    assert found == {"a rss_mib": "leak", "b rss_mib": "clean"}


@pytest.mark.parametrize("includes", [True, False])
def test_mprof_counts_children_once(diagnose, includes):
    def sample(n):
        parent = 400 + includes * mib(n)
        return f"MEM {parent:.6f} {UNIX + 30 * n}.0\nCHLD 7 {mib(n)} {UNIX + 30 * n}.1"

    assert diagnose(lines("CMDLINE python t.py", sample)).bytes_per_hour == LEAK


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"status":"error","errorType":"bad_data","error":"parse error"}', "parse error"),
        ('{"data":{"resultType":"vector","result":[]}}', "query_range"),
        ('{"data":{"resultType":"matrix","result":[]}}', "no samples"),
        (ONE_SERIES["Prometheus"][:-50], "whole and unchanged"),
        ('{"resultType":"matrix","x":' + "[" * 100_000, "nested over 200 levels"),
        (lines("time,pod,rss_mib", lambda n: f"{n},p{n},5", 600), "over 500 series"),
    ],
    ids=range(6),
)
def test_what_cannot_be_judged_says_why(diagnose, text, words):
    with pytest.raises(MemwatchError, match=words):
        diagnose(text)


def test_the_output_starts_with_what_was_read(project):
    project.write("gpus.csv", SEVERAL_SERIES["cards"])
    done = project.memwatch("diagnose", "gpus.csv", "--time-column", "timestamp", "--by", "index")
    assert done.returncode == 1
    assert done.stdout.splitlines()[:4] == [
        "read as  CSV, 241 lines",
        "time     column timestamp, dates and times",
        "memory   memory.used [MiB] of index 0, in MiB: 120 samples over 1 h 0 min",
        "         memory.used [MiB] of index 1, in MiB: 120 samples over 1 h 0 min",
    ]
