"""Thirty days on the replaceable clock. benchmarks/long_watch.py samples them more often."""

import gc
import sys

import pytest

from memwatch.monitoring.figures import Figures

MIB, DAY = 1 << 20, 86_400
SAMPLES_A_DAY = 48


@pytest.mark.slow
def test_a_month_stays_level_and_a_leak_on_day_29_is_found(server):
    figures, heard, blocks, sizes = Figures(), [], [], []
    figures.session = server.session
    server.session.alerts.listeners.append(lambda alert: heard.append((alert.kind, server.seconds)))
    for _ in range(30):
        for turn in range(SAMPLES_A_DAY):
            leaked = max(0, server.seconds - 28 * DAY) * 10 * MIB / 3600
            worker = server.start_worker()
            server.serve(DAY // SAMPLES_A_DAY, {0: leaked + turn % 3 * MIB})
            figures.read()
            server.end_worker(worker)
            sizes.append(server.recording.path.stat().st_size)
        gc.collect()
        blocks.append(sys.getallocatedblocks() - len(sizes))

    # Each day has 48 samples and 48 workers, so keeping one object for each would add 800 blocks.
    assert max(blocks[20:28]) - max(blocks[3:11]) < 500
    half = len(sizes) // 2
    assert max(sizes[half:]) < 1.1 * max(sizes[:half]) < MIB
    first_leak = next(seconds for kind, seconds in heard if kind == "confirmed")
    assert heard[0][1] > 28 * DAY and first_leak < 29 * DAY
    assert figures.read()[0].values["leak"] == 1
    assert server.session.run().results[0].verdict == "leak"
