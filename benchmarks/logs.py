"""`memwatch diagnose` on a million lines of each format, and on ten times as many.

An argument replaces the million.

Beside it stands a bare Python loop that splits the same lines, as a measure of the machine.
Times are processor time, start-up included.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from harness import MEMWATCH, print_table

PREFIX = "I0000 00:00:1798177131.506596 10603 log_memory.cc:34] __LOG_MEMORY__ MemoryLogTensor"


def tensorflow(number):
    """Pairs of lines, in which one allocation in a thousand is never released."""
    identity = f'allocator_name: "cpu" allocation_id: {number}'
    released = (
        f'Deallocation {{ goo.gle/debugonly  allocation_id: {number} allocator_name: "cpu" }}'
    )
    return (
        f'{PREFIX}Allocation {{ goo.gle/debugonly  step_id: -6 kernel_name: "MatMul" tensor {{ '
        "dtype: DT_FLOAT shape { dim { size: 4 } dim { size: 4 } } allocation_description { "
        f"requested_bytes: 64 allocated_bytes: 64 {identity} has_single_reference: true "
        f"ptr: 94676415776000 }} }} }}\n{PREFIX + released if number % 1000 else 'loss 0.1'}\n"
    )


def tensorflow_net(number):
    tensor = f"Tensor 0x{number:016x} Tensorflow Data: 0x{number:016x}"
    return f"New {tensor}\n{f'Delete {tensor}' if number % 1000 else 'loss 0.1'}\n"


def mprof(number):
    return "".join(
        f"MEM {700 + n / 1000:.6f} {1.8e9 + n / 10:.4f}\n" for n in (2 * number, 2 * number + 1)
    )


def csv(number):
    rows = "".join(f"{1.8e9 + n:.0f},{7e8 + 1000 * n:.0f}\n" for n in (2 * number, 2 * number + 1))
    return rows if number > 1 else f"time,memory_bytes\n{rows}"


def dated_csv(number):
    """Two pods, with a local date and a unit in each row."""
    stamp = f"{datetime(2026, 3, 1) + timedelta(seconds=number):%d %b %Y %H:%M:%S}"
    rows = f"{stamp},web-0,{700 + number / 1000:.1f}Mi\n{stamp},web-1,700Mi\n"
    return rows if number > 1 else f"time,pod,memory\n{rows}"


def training_log(number):
    return f"Epoch {number}: loss 0.1\nRSS: {700 + number / 1000:.1f} MB\n"


def measure(path):
    started = time.process_time()
    with path.open() as file:
        for line in file:
            line.split()
    bare = time.process_time() - started
    process = subprocess.Popen([*MEMWATCH, "diagnose", path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == 1, "each file holds a leak"
    return usage.ru_utime + usage.ru_stime, bare, usage.ru_maxrss / 1024


def main():
    rows, fewer = [], int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for pair in (tensorflow, tensorflow_net, mprof, csv, dated_csv, training_log):
        for lines in (fewer, 10 * fewer):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "log")
                with path.open("w") as file:
                    file.writelines(map(pair, range(1, lines // 2 + 1)))
                seconds, bare, peak = measure(path)
            figures = (f"{lines / seconds:,.0f}", f"{seconds / bare:.1f}", f"{peak:.0f} MiB")
            rows.append([pair.__name__, f"{lines:,}", *figures])
    print_table(["format", "lines", "lines a second", "times the bare loop", "peak RSS"], rows)


if __name__ == "__main__":
    main()
