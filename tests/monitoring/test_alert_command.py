import json
import time

import psutil
import pytest

from memwatch.monitoring import alert_command
from memwatch.monitoring.alert_command import AlertCommand
from memwatch.monitoring.publishing import Monitoring, publishing

MIB = 1 << 20


@pytest.fixture
def alerts_of(server, tmp_path):
    """The alerts of a worker with these gains, one every five seconds."""

    def alerts_of(gains):
        file = tmp_path / "no $shell; alerts"
        with publishing(Monitoring(on_alert=f"tee -a '{file}'")) as join:
            join(server.session)
            worker = server.start_worker()
            for gain in gains:
                server.serve(5, {worker: gain * MIB})
            server.end()
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    return alerts_of


def test_a_leak_is_confirmed_and_then_withdrawn(alerts_of, capfd):
    confirmed, withdrawn = alerts_of([*range(0, 150, 5), *[0] * 30])
    assert (confirmed["event"], withdrawn["event"]) == ("confirmed", "withdrawn")
    assert (confirmed["name"], confirmed["process"], confirmed["pid"]) == ("job", "worker", 101)
    assert confirmed["bytes_per_second"] == pytest.approx(MIB, rel=0.05)
    printed = capfd.readouterr()
    assert confirmed["text"] in printed.err and printed.out == ""


def test_it_runs_again_as_the_limit_comes_nearer(alerts_of):
    first, *later = alerts_of(range(0, 14_000, 200))
    assert first["event"] == "confirmed" and {each["event"] for each in later} == {"near_limit"}
    assert later[0]["seconds_until_limit"] < first["seconds_until_limit"] / 2


def test_a_leak_that_is_found_just_before_the_limit_is_near_it_at_once(alerts_of):
    events = [alert["event"] for alert in alerts_of(range(0, 14_000, 1_200))]
    assert events == ["confirmed", "near_limit"]


def test_a_job_without_a_leak_has_no_alert(alerts_of):
    assert alerts_of([0] * 30) == []


def test_a_leak_that_only_the_final_verdict_shows_is_confirmed_then(server):
    heard = []
    server.session.alerts.listeners.append(heard.append)
    server.recording.loop("epoch", range(30), lambda epoch: 50 * MIB * epoch, number=2)
    server.end()
    server.end()  # the agent and the watcher each report the end
    assert [alert.kind for alert in heard] == ["confirmed"]


def test_a_failure_is_reported_with_its_last_words(capsys):
    command = AlertCommand("sh -c 'echo first; echo no route to host >&2; exit 7'")
    command.send({})
    command.close()
    assert "--on-alert exited with 7: no route to host" in capsys.readouterr().err


def test_a_command_that_hangs_holds_up_no_other_and_is_ended(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(alert_command, "_CLOSING_SECONDS", 0)
    pids = tmp_path / "pids"
    pids.touch()
    command = AlertCommand(f"sh -c 'sleep 1000 & echo $! >> {pids}; wait'")
    for _ in range(2):
        command.send({"more than a pipe holds": "x" * MIB})
    while len(pids.read_text().split()) < 2:
        time.sleep(0.05)
    sleepers = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
    command.close()
    _, left = psutil.wait_procs(sleepers, timeout=1)
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    assert capsys.readouterr().err.count("was ended after") == 2
