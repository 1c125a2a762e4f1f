"""What `memwatch watch` costs a server and a pool. Neither has a leak.

A plain and a watched server run side by side, and get short bursts of requests in turn, so that
other work on the machine slows both alike. The load goes to 127.0.0.1 only.
"""

import contextlib
import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from harness import MEMWATCH, print_table

BURSTS, BURST_REQUESTS, CLIENTS, MOST_SECONDS = 300, 50, 2, 90
WORKERS, POOL_SECONDS, FORKS, INTERPRETERS = 16, 40, 1000, 100
SERVERS = {
    "gunicorn, Flask": "gunicorn --workers 2 --bind 127.0.0.1:{port} app:wsgi",
    "uvicorn, Starlette": "uvicorn --workers 2 --port {port} --no-access-log app:asgi",
}
APP = """
import flask, starlette.applications, starlette.responses, starlette.routing

def work():
    return {"sum": sum(number * number for number in range(5000))}

async def answer(request):
    return starlette.responses.JSONResponse(work())

wsgi = flask.Flask(__name__)
wsgi.get("/")(work)
asgi = starlette.applications.Starlette(routes=[starlette.routing.Route("/", answer)])
"""
POOL = f"""
import multiprocessing, time
with multiprocessing.get_context("fork").Pool({WORKERS}) as pool:
    pool.map(time.sleep, [0.05] * {WORKERS * POOL_SECONDS * 20}, chunksize=1)
"""
SHORT_LIVED = {
    f"{FORKS:,} forked workers, one task each": f"""
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    pool.map(abs, range({FORKS}), chunksize=1)
""",
    f"{INTERPRETERS} runs of `python -c pass`": f"""
for _ in range({INTERPRETERS}):
    subprocess.run([sys.executable, "-c", "pass"])
""",
}
TIMED = """
import multiprocessing, os, subprocess, sys
before = sum(os.times()[:4])
{}
print(sum(os.times()[:4]) - before)
"""


def latency(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    with contextlib.closing(connection):
        started = time.perf_counter()
        connection.request("GET", "/")
        assert connection.getresponse().read()
        return time.perf_counter() - started


@contextlib.contextmanager
def serving(tool, words, folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [*tool, "-m", *words.format(port=port).split()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(ConnectionRefusedError):
                    latency(port)
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def server_row(label, words, folder):
    with (
        serving([sys.executable], words, folder) as plain,
        serving([*MEMWATCH, "watch"], words, folder) as watched,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        time.sleep(5)  # until every worker has started
        seconds, latencies = {plain: 0, watched: 0}, {plain: [], watched: []}
        deadline = time.monotonic() + MOST_SECONDS
        for turn in range(BURSTS):
            for port in (plain, watched)[:: 1 if turn % 2 else -1]:
                started = time.perf_counter()
                latencies[port] += clients.map(latency, [port] * BURST_REQUESTS)
                seconds[port] += time.perf_counter() - started
            if time.monotonic() > deadline:
                break
    p99 = {port: statistics.quantiles(each, n=100)[-1] for port, each in latencies.items()}
    return [
        label,
        f"{len(latencies[plain]):,}",
        f"{len(latencies[plain]) / seconds[plain]:.0f} per second, p99 {1000 * p99[plain]:.1f} ms",
        f"{seconds[plain] / seconds[watched]:.1%}",
        f"{p99[watched] / p99[plain]:.2f}",
    ]


def pool_row(folder):
    """From the fifth second on, which leaves out memwatch's own imports."""
    Path(folder, "pool.py").write_text(POOL)
    command = [*MEMWATCH, "watch", "pool.py"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as watch:
        process, readings = psutil.Process(watch.pid), []
        for seconds in (5, POOL_SECONDS - 8):
            time.sleep(seconds)
            readings.append((sum(process.cpu_times()[:2]), time.monotonic()))
    used, passed = (after - before for before, after in zip(*readings, strict=True))
    return [f"{WORKERS} workers", f"{used / passed:.1%} of one core in the `memwatch` process"]


def short_lived_row(label, source, folder):
    Path(folder, "short.py").write_text(TIMED.format(source))
    plain, watched = (
        float(subprocess.run([*tool, "short.py"], cwd=folder, capture_output=True).stdout)
        for tool in ([sys.executable], [*MEMWATCH, "watch"])
    )
    return [label, f"{watched:.1f} s of processor time in the job, against {plain:.1f} s"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APP)
        rows = [server_row(label, words, folder) for label, words in SERVERS.items()]
        print_table(["server", "requests", "unwatched", "throughput kept", "p99, times"], rows)
        rows = [pool_row(folder), *(short_lived_row(*each, folder) for each in SHORT_LIVED.items())]
        print_table(["job", "cost"], rows)
    print(f"\nLoad average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
