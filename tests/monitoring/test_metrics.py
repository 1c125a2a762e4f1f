import math
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from memwatch.monitoring.publishing import Monitoring, publishing

MIB = 1 << 20


@pytest.fixture
def scrape(server, port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with publishing(Monitoring(metrics=str(port))) as join:
        join(server.session)
        yield lambda: opener.open(f"http://127.0.0.1:{port}/metrics", timeout=60).read().decode()


def values(text, metric):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {s.labels["process"]: s.value for s in samples if s.name == f"memwatch_{metric}"}


def test_each_process_has_its_own_verdict_and_all_share_the_limit(server, scrape):
    first, second, _ = (server.start_worker() for _ in range(3))
    for turn in range(30):
        server.serve(5, {first: 5 * MIB * turn, second: 15 * MIB * turn})
    text = scrape()
    assert values(text, "leak") == {"main": 0, "worker-0": 1, "worker-1": 1, "worker-2": 0}
    rates = values(text, "growth_bytes_per_second")
    assert [rate / MIB for rate in rates.values()] == pytest.approx([0, 1, 3, 0], rel=0.02)
    assert values(text, "live_bytes")["worker-0"] == 200_000_000 + 145 * MIB
    assert values(text, "resident_bytes")["worker-2"] == 1_000_000_000
    left = values(text, "seconds_until_limit")
    assert left["worker-0"] == left["worker-1"] == pytest.approx(15_000 / 4, rel=0.05)
    assert left["main"] == math.inf
    assert list(values(text, "cause_info")) == ["worker-0", "worker-1"]

    for turn in range(30, 45):
        server.serve(5, {second: 15 * MIB * turn})
    assert values(scrape(), "leak") == {"main": 0, "worker-0": 0, "worker-1": 1, "worker-2": 0}


def test_workers_that_come_and_go_make_no_new_series(server, scrape):
    workers, seen = [server.start_worker(), server.start_worker()], set()
    for _ in range(40):
        server.serve(1, {})
        seen |= {line.rpartition(" ")[0] for line in scrape().splitlines() if line[0] != "#"}
        server.end_worker(workers.pop(0))
        workers.append(server.start_worker())
    assert len(seen) == 3 * 6


def test_programs_with_ever_new_names_make_no_new_series_either(server, scrape):
    seen = set()
    for index in range(40):
        worker = server.start_worker(f"task-{index}.py")
        server.serve(1, {})
        seen |= set(values(scrape(), "leak"))
        server.end_worker(worker)
    assert len(seen) <= 21


def test_promtool_accepts_the_metrics_whatever_a_process_is_called(server, scrape, needed):
    promtool = needed(shutil.which("promtool"), "promtool")
    worker = server.start_worker('a "b"\\\n\udcff{c}')
    for turn in range(30):
        server.serve(5, {worker: 5 * MIB * turn})
    text = scrape()
    assert list(values(text, "cause_info")) == ['a "b"\\\\n\\udcff{c}-0']
    done = subprocess.run(
        [promtool, "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_the_alert_rules_fire_and_clear(project, needed):
    promtool = needed(shutil.which("promtool"), "promtool")
    done = project.call(promtool, "test", "rules", Path(__file__).with_name("alerts_test.yml"))
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_the_loopback_address_is_bound_and_only_for_the_watch(port):
    def bound():
        sockets = psutil.Process().net_connections()
        return [each.laddr.ip for each in sockets if each.laddr.port == port]

    with publishing(Monitoring(metrics=str(port))):
        assert bound() == ["127.0.0.1"]
    assert bound() == []


def test_what_cannot_work_is_refused_before_the_job_starts(project):
    project.write("job.py", "open('ran', 'w')")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, value, words in (
            ("--metrics", taken.getsockname()[1], "the port is taken"),
            ("--metrics", "70000", "is not an address"),
            ("--on-alert", "./page-me --now", "no program './page-me'"),
            ("--tensorboard", "job.py/logs", "cannot write job.py/logs"),
        ):
            assert words in project.refusal("watch", flag, value, "job.py")
    assert not (project.folder / "ran").exists()
