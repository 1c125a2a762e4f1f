"""The recipe in docs/production.md, run as it is written but on free ports, with every output."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboardX.proto.event_pb2 import Event

pytestmark = pytest.mark.slow

APP = """
    import fastapi

    app, audit = fastapi.FastAPI(), []

    @app.get("/predict")
    async def predict(n: int):
        audit.append(b"x" * 50_000 + bytes(n % 7))
        return {"n": n}
"""
OUTPUTS = "--on-alert 'tee -a alerts.jsonl' --tensorboard logs --record api.jsonl --name"


@pytest.fixture(scope="module")
def service(shared_project, repository, needed):
    for program in ("prometheus", "curl"):
        needed(shutil.which(program), program)
    with contextlib.ExitStack() as stack:
        spare = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = dict(
            zip(("9464", "8000", "9090"), (s.getsockname()[1] for s in spare), strict=True)
        )

    def on_free_ports(text):
        return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)

    shared_project.write("app.py", APP)
    for file in (repository / "examples" / "prometheus").iterdir():
        shared_project.write(file.name, on_free_ports(file.read_text()))
    page = on_free_ports((repository / "docs" / "production.md").read_text())
    start, ask = re.findall(r"```sh\n(.*?)```", page, re.S)[:2]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    load = f"curl --silent --rate 50/s 'http://127.0.0.1:{ports['8000']}/predict?n=[1-100]'"

    def shell(command):
        return shared_project.call("bash", "-c", command, PATH=path, no_proxy="*")

    with subprocess.Popen(
        ["bash", "-c", f"{start.replace('--name', OUTPUTS)}\ntrap '' TERM; wait"],
        cwd=shared_project.folder,
        env=os.environ | {"PATH": path},
        start_new_session=True,
    ) as started:
        try:
            deadline, answer = time.monotonic() + 240, ""
            while "app.audit" not in answer and time.monotonic() < deadline:
                shell(load)
                answer = shell(ask).stdout
            status = shell("memwatch status api.jsonl")
        finally:
            os.killpg(started.pid, signal.SIGTERM)
    line = f"app.py:{shared_project.line_of('app.py', 'audit.append')}"
    return SimpleNamespace(answer=answer, status=status, line=line, folder=shared_project.folder)


def test_prometheus_fires_an_alert_that_names_the_line(service):
    alerts = json.loads(service.answer)["data"]["alerts"]
    summaries = [alert["annotations"]["summary"] for alert in alerts if alert["state"] == "firing"]
    assert f"api leaks in main, at {service.line}, held by app.audit" in summaries


def test_the_command_hears_of_the_leak_and_its_line(service):
    alerts = list(map(json.loads, (service.folder / "alerts.jsonl").read_text().splitlines()))
    assert alerts[0]["event"] == "confirmed"
    assert (alerts[-1]["line"], alerts[-1]["holder"]) == (service.line, "app.audit")
    assert alerts[-1]["bytes_per_iteration"] == pytest.approx(50_000, rel=0.2)


def test_the_status_is_a_leak_in_a_running_job(service):
    assert service.status.returncode == 1
    assert re.search(r"^  running ", service.status.stdout, re.M)


def test_tensorboard_gets_the_curve_and_the_verdict(service):
    (file,) = (service.folder / "logs").glob("events.out.tfevents.*")
    content, scalars = file.read_bytes(), {}
    while content:  # a record is its length, a checksum, the event, and a checksum
        (length,) = struct.unpack_from("<Q", content)
        for value in Event.FromString(content[12 : 12 + length]).summary.value:
            scalars.setdefault(value.tag, []).append(value.simple_value)
        content = content[16 + length :]
    leak, live = scalars["memwatch/main/leak"], scalars["memwatch/main/live_bytes"]
    assert (leak[0], leak[-1]) == (0, 1)
    assert max(live) - live[len(live) // 2] > 5_000_000
