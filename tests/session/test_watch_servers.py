"""Real servers under a small load from this process. They mostly wait, so they run side by side."""

import http.client
import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

APP = """
    import os, time

    audit = []

    def answer(path):
        if path == "/fail":
            raise KeyError("as asked")
        if path == "/slow":
            open(f"slow-{os.environ['NAME']}", "w").close()
            time.sleep(1)
        if path.startswith("/items/") and os.environ.get("LEAK"):
            audit.append(b"x" * 80_000 + path.encode())
        return str(os.getpid()).encode()

    def wsgi(environ, start_response):
        body = answer(environ["PATH_INFO"])
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            body = answer(scope["path"])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})
"""
RATE = 40_000  # every other request leaks
LEAST_REQUESTS, MOST_REQUESTS, MOST_SECONDS = 1_200, 12_000, 150
BIN = Path(sys.executable).parent
GUNICORN = "--workers 2 --timeout 100 --bind 127.0.0.1:{port}"
UVICORN = "--host 127.0.0.1 --port {port} --no-access-log --lifespan off app:asgi"
LEAKING = {
    "gunicorn": f"-m gunicorn {GUNICORN} app:wsgi",
    "threads": f"--inside -- {BIN}/gunicorn {GUNICORN} --threads 2 --preload app:wsgi",
    "gevent": f"--inside -- {BIN}/gunicorn {GUNICORN} --worker-class gevent app:wsgi",
    "gunicorn-asgi": f"-m gunicorn {GUNICORN} --worker-class asgi app:asgi",
    "uvicorn": f"-m uvicorn {UVICORN}",
    "uvicorn-workers": f"--inside -- {BIN}/uvicorn --workers 2 {UVICORN}",
}
OTHERS = {
    "level": f"--fail-on-leak -m gunicorn {GUNICORN} app:wsgi",
    "recycled": f"-m gunicorn {GUNICORN} --max-requests 250 app:wsgi",
}


class Server:
    def __init__(self, project, name, words):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.project, self.name, self.statuses = project, name, set()
        self._log = project.folder / f"{name}.txt"
        variables = {"NAME": name, "LEAK": "" if name == "level" else "1"}
        home = project.folder / name  # gunicorn keeps a control socket there
        home.mkdir()
        variables |= {"HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
        words = ["watch", "--json", f"{name}.json", *words.format(port=self.port).split()]
        with self._log.open("w") as log:
            self.process = project.start(*words, stderr=log, env=os.environ | variables)

    @property
    def said(self):
        return self._log.read_text()

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=MOST_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def run(self):
        try:
            self._send_load()
            self.failure = self.get("/fail")[0]
            with ThreadPoolExecutor(1) as pool:
                last = pool.submit(self.get, "/slow")
                while not (last.done() or (self.project.folder / f"slow-{self.name}").exists()):
                    time.sleep(0.02)
                self.process.terminate()
                self.last = last.result()[0]
            self.process.communicate(timeout=MOST_SECONDS)
        finally:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
        saved = self.project.folder / f"{self.name}.json"
        self.result = json.loads(saved.read_text())["results"][0]
        return self

    def _send_load(self):
        deadline, sent = time.monotonic() + MOST_SECONDS, 0
        while time.monotonic() < deadline:
            try:
                self.get("/")
                break
            except ConnectionRefusedError:
                time.sleep(0.1)
        while sent < MOST_REQUESTS and time.monotonic() < deadline:
            self.statuses |= {self.get(f"/items/{sent}?key=secret")[0], self.get("/health")[0]}
            sent += 2
            time.sleep(0.01)
            if sent >= LEAST_REQUESTS and (self.name in OTHERS or "held by" in self.said):
                return


@pytest.fixture(scope="module")
def servers(shared_project):
    shared_project.write("app.py", APP)
    started = [Server(shared_project, *each) for each in (LEAKING | OTHERS).items()]
    with ThreadPoolExecutor(len(started)) as pool:
        return {server.name: server for server in pool.map(Server.run, started)}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEAKING)
def test_a_leak_gets_the_whole_servers_rate_its_line_and_its_holder(servers, shared_project, name):
    result = servers[name].result
    assert (result["verdict"], result["unit"]) == ("leak", "request"), servers[name].said
    assert result["bytes_per_iteration"] == pytest.approx(RATE, rel=0.25)
    site = result["diagnosis"]["sites"][0]
    assert (site["file"], site["line"]) == ("app.py", shared_project.line_of("app.py", ".append"))
    assert "audit" in result["diagnosis"]["retained_by"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gunicorn", "uvicorn", "uvicorn-workers"])
def test_the_route_that_leaks_is_named_without_its_identifiers(servers, name):
    assert servers[name].result["job"]["route"] == "GET /items/*"
    assert "secret" not in json.dumps(servers[name].result)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEAKING | OTHERS)
def test_no_request_fails_and_the_last_one_is_finished_on_sigterm(servers, name):
    assert (servers[name].statuses, servers[name].last) == ({200}, 200)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEAKING | OTHERS)
def test_an_error_in_the_application_is_logged_without_our_frames(servers, shared_project, name):
    assert servers[name].failure == 500
    assert "KeyError: 'as asked'" in servers[name].said
    assert f'File "{shared_project.package}' not in servers[name].said


@pytest.mark.slow
def test_a_server_without_a_leak_passes_the_gate(servers):
    level = servers["level"]
    assert level.process.returncode == 0, level.said
    assert level.result["verdict"] in ("clean", "bounded")
    assert [process["role"] for process in level.result["processes"]] == ["main", *["worker"] * 2]


@pytest.mark.slow
def test_recycled_workers_bound_a_leak_and_are_reported(servers):
    recycled = servers["recycled"]
    assert recycled.result["verdict"] == "bounded", recycled.said
    assert "until the worker is recycled" in recycled.result["summary"]
    assert "recycled" in {process["ending"] for process in recycled.result["processes"]}
