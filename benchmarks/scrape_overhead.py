"""What a scrape of `watch --metrics` every second costs the job.

One busy job is scraped in every other stretch of two seconds, so that other work on the machine
slows both kinds of stretch alike.
"""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
from harness import MEMWATCH, print_table
from scipy import stats

STRETCH, PAIRS, START_UP = 2, 30, 6
JOB = f"""
import collections, json, sys, time
first = int(sys.argv[1])
calls, worked = collections.Counter(), collections.Counter()
while (stretch := int(time.time() - first) // {STRETCH}) < {2 * PAIRS}:
    before = time.process_time()
    sum(number * number for number in range(20_000))
    worked[stretch] += time.process_time() - before
    calls[stretch] += 1
print(json.dumps([(calls[n], calls[n] / worked[n]) for n in range({2 * PAIRS})]))
"""


def kept(speeds):
    """The speed in scraped stretches as a share of that in the others, with its 95% interval."""
    shares = [scraped / quiet for scraped, quiet in zip(speeds[::2], speeds[1::2], strict=True)]
    mean = statistics.mean(shares)
    low, high = stats.t.interval(0.95, len(shares) - 1, mean, stats.sem(shares))
    return f"{mean:.1%} ({low:.1%} to {high:.1%})"


def main():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    first, used = int(time.time()) + START_UP, [0.0, 0.0]
    command = [*MEMWATCH, "watch", "--metrics", str(port), "job.py", str(first)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, **pipes) as watch:
            watcher = psutil.Process(watch.pid)
            time.sleep(max(0, first - time.time()))
            for second in range(2 * PAIRS * STRETCH - 1):
                is_quiet, before = second // STRETCH % 2, sum(watcher.cpu_times()[:2])
                if not is_quiet:
                    assert opener.open(f"http://127.0.0.1:{port}/metrics").read()
                time.sleep(max(0, first + second + 1 - time.time()))
                used[is_quiet] += sum(watcher.cpu_times()[:2]) - before
            by_clock, by_processor = zip(*json.load(watch.stdout), strict=True)
    scrape = f"{1000 * (used[0] - used[1]) / (PAIRS * STRETCH):.1f} ms"
    headers = ["job's speed kept", "the same, by processor time", "a scrape, in the watcher"]
    print_table(headers, [[kept(by_clock), kept(by_processor), scrape]])
    print(f"\nLoad average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
