"""Whether the interval and the detection limit are honest, on leaks of a known rate."""

import statistics
import tempfile
from pathlib import Path

from harness import case_file, print_table, run_memwatch, share

HOSTS = ["eager_matmul", "direct_model_call", "flushed_buffer", "scratch_churn", "train_on_batch"]
RATES = [100, 300, 1000, 3000, 10_000, 30_000]
REPEATS = 2

# glibc takes exactly 64 bytes for a request of 56, and 4,096 for one of 4,088.
PLANT = """
import ctypes, runpy
host = runpy.run_path({host!r})["step"]
malloc = ctypes.CDLL(None).malloc
owed = 0.0
block = 64 if {rate} < 4096 else 4096

def step():
    global owed
    host()
    owed += {rate}
    while owed >= block:
        malloc(block - 8)
        owed -= block
"""


def run_planted(plants, *flags):
    with tempfile.TemporaryDirectory() as folder:
        targets = []
        for index, (host, rate) in enumerate(plants):
            file = Path(folder, f"{host}_{index}.py")
            file.write_text(PLANT.format(host=str(case_file(host)), rate=rate))
            targets.append(f"{file}:step")
        return run_memwatch(*targets, "--no-explain", *flags)["results"]


def main():
    plants = [(host, rate) for host in HOSTS for rate in RATES]
    pairs = list(zip(plants, run_planted(plants, "--preset", "quick"), strict=True))
    covered = sum(r["interval"][0] <= rate <= r["interval"][1] for (_, rate), r in pairs)
    close = sum(abs(r["bytes_per_iteration"] / rate - 1) <= 0.1 for (_, rate), r in pairs)

    clean = run_planted([(host, 0) for host in HOSTS])
    doubled = [(host, 2 * r["detection_limit"]) for host, r in zip(HOSTS, clean, strict=True)]
    found = [result["verdict"] == "leak" for result in run_planted(doubled * REPEATS)]

    tiny = [
        run_memwatch(f"{case_file('byte_a_step')}:step", "--no-explain")["results"][0]
        for _ in range(3)
    ]
    seconds = statistics.median(result["seconds"] for result in tiny)
    leaks = sum(result["verdict"] == "leak" for result in tiny)
    rows = [
        ["the interval covers the planted rate", share(covered, len(pairs))],
        ["the rate is within 10%", share(close, len(pairs))],
        ["a leak at twice the stated limit is found", share(sum(found), len(found))],
        ["1 B an iteration on a 100 µs step is found", f"{leaks} of 3, in {seconds:.1f} s"],
    ]
    print_table(["", "runs (95% interval)"], rows)
    print("\nlimits:", ", ".join(f"{host} {rate / 2:.2g} B" for host, rate in doubled))
    for (host, rate), result in pairs:
        if not result["interval"][0] <= rate <= result["interval"][1]:
            print(f"not covered: {host} at {rate} B: {result['verdict']}, {result['interval']}")


if __name__ == "__main__":
    main()
