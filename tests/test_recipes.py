"""The commands in docs/recipes.md, run as they are written."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

APP = """
    import time, flask

    app, audit = flask.Flask(__name__), []

    @app.get("/predict")
    def predict():
        audit.append(b"x" * 20_000 + flask.request.query_string)
        time.sleep(0.005)
        return "ok"
"""
POOL = """
    import multiprocessing, time

    kept = []

    def work(number):
        for _ in range({steps}):
            kept.append(b"x" * 50_000 + bytes(number % 7))
            time.sleep(0.02)

    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild={recycle}) as pool:
        pool.map(work, range({tasks}), chunksize=1)
"""


@pytest.fixture(scope="module")
def recipes(shared_project, repository, needed):
    needed(shutil.which("curl"), "curl")
    folder = shared_project.folder
    shared_project.write("app.py", APP)
    shared_project.write("search.py", POOL.format(steps=400, recycle=1, tasks=4))
    shared_project.write("train.py", POOL.format(steps=1, recycle=None, tasks=1600))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "PORT": str(port), "RECORDINGS": str(folder), "no_proxy": "*"}

    def start(commands):
        return subprocess.Popen(
            ["bash", "-c", commands],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    blocks = re.findall(r"```sh\n(.*?)```", (repository / "docs" / "recipes.md").read_text(), re.S)
    server, search, loader, pod = map(start, blocks[:4])
    while pod.poll() is None and not any(
        '"retained_by":["' in file.read_text() for file in folder.glob("[0-9]*.jsonl")
    ):
        time.sleep(0.2)
    if pod.poll() is None:
        os.killpg(pod.pid, signal.SIGKILL)
    found = {"server": server, "search": search, "loader": loader, "pod": pod}
    for process in found.values():
        process.said = process.communicate(timeout=250)[0]
    pod.report = start(blocks[4].replace("/*", "/[0-9]*")).communicate(timeout=100)[0]
    return found


@pytest.mark.slow
def test_a_server_under_load(recipes):
    assert recipes["server"].returncode == 1
    assert "per request" in recipes["server"].said and "app.audit" in recipes["server"].said


@pytest.mark.slow
def test_a_search_with_a_process_for_each_trial(recipes, shared_project):
    result = json.loads((shared_project.folder / "search.json").read_text())["results"][0]
    assert result["verdict"] == "bounded" and "recycled" in result["summary"]


@pytest.mark.slow
def test_a_data_loader(recipes, shared_project):
    page = (shared_project.folder / "loader-report" / "index.html").read_text()
    assert "leak: 2 workers" in page and "held by __main__.kept" in page


@pytest.mark.slow
def test_a_pod_that_is_killed_together_with_memwatch(recipes):
    assert recipes["pod"].returncode == -signal.SIGKILL
    assert recipes["pod"].report.startswith("leak") and "__main__.kept" in recipes["pod"].report
