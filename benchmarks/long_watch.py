"""Thirty days of a server, on the replaceable clock. A leak of 10 MiB an hour begins on day 29.

A real session gets a sample every five minutes, and a short-lived worker each hour. An argument
replaces those 300 seconds. A real job sends one every 30, which takes ten times as long here.
"""

import contextlib
import io
import itertools
import math
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import print_table

from memwatch import clock
from memwatch.model import Environment, Instrument, Sample
from memwatch.model.events import Limit, LoopStarted, ProcessEnded, ProcessStarted, Sampled, Started
from memwatch.model.options import Options
from memwatch.monitoring.figures import Figures
from memwatch.session.job import JobSession
from memwatch.session.recording import Recording
from memwatch.units import format_duration, format_size

MIB, HOUR, DAY = 1 << 20, 3_600, 86_400
GAP = int(sys.argv[1]) if sys.argv[1:] else 300
ONSET, GLIBC = 28 * DAY, Instrument("glibc", 4096, 8192)
NOISE = random.Random(0)


def sample(leak_per_hour):
    """Memory follows the day's traffic."""
    now = clock.now()
    gain = 5 * MIB * math.sin(2 * math.pi * now / DAY) + NOISE.uniform(0, MIB)
    gain = int(gain + leak_per_hour * max(0, now - ONSET) / HOUR)
    return Sample(iteration=int(10 * now), seconds=now, rss=900 * MIB + gain, heap=600 * MIB + gain)


def watch_an_hour(session, worker):
    session.handle(ProcessStarted(100 + worker, "worker", clock.now(), 100, process=worker))
    session.handle(LoopStarted(1, "request", "requests", GLIBC, process=worker))
    session.handle(Sampled(1, sample(0), process=worker))
    session.handle(ProcessEnded(clock.now() + 1, process=worker))
    for _ in range(HOUR // GAP):
        clock.sleep(GAP)
        session.handle(Sampled(1, sample(10 * MIB)))


def main():
    options, workers, rows, alerts = Options().updated(tolerance="1%"), itertools.count(1), [], []
    started = Started.of("job", "server", options, Environment(python=""), Limit(8 << 30))
    with tempfile.TemporaryDirectory() as folder, clock.replaced():
        path, figures = Path(folder, "server.jsonl"), Figures()
        session = figures.session = JobSession(Recording(started, path), options)
        session.alerts.listeners.append(lambda alert: alerts.append((alert.kind, clock.now())))
        session.handle(ProcessStarted(100, "main"))
        session.handle(LoopStarted(1, "request", "requests", GLIBC))
        for day in range(1, 31):
            largest, before = 0, time.process_time()
            for _ in range(24):
                with contextlib.redirect_stderr(io.StringIO()):
                    watch_an_hour(session, next(workers))
                largest = max(largest, path.stat().st_size)
            if day in (1, 5, 10, 20, 28, 29, 30):
                sizes = map(format_size, (psutil.Process().memory_info().rss, largest))
                leak = int(figures.read()[0].values["leak"])
                rows.append([day, *sizes, f"{time.process_time() - before:.1f} s", leak])
        verdict = session.run().results[0]
    print_table(["day", "watcher's RSS", "recording", "processor time", "memwatch_leak"], rows)
    print(f"\nAlerts before the leak began: {sum(at < ONSET for _, at in alerts)}")
    found = [at - ONSET for kind, at in alerts if kind == "confirmed" and at >= ONSET]
    print(f"Confirmed after {format_duration(found[0])}" if found else "Never confirmed")
    print(f"Final verdict: {verdict.verdict}, {format_size(verdict.bytes_per_hour or 0)} per hour")


if __name__ == "__main__":
    main()
