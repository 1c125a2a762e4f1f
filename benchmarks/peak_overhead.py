"""The processor time of a short `fit` under `memwatch watch --peak`, against a plain run."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import MEMWATCH, print_table

JOB = """
import time
import keras
import numpy as np

x = np.ones((2048, 256), "float32")
model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x[:64], x[:64, :1], verbose=0)
started = time.process_time()
model.fit(x, x[:, :1], epochs=5, verbose=0)
print("took", time.process_time() - started)
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.py")
        job.write_text(JOB)
        runs = [
            subprocess.Popen([*command, job], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            for command in ([sys.executable], [*MEMWATCH, "watch", "--peak"])
        ]
        plain, traced = (float(re.search(rb"took (\S+)", run.communicate()[0])[1]) for run in runs)
    headers = ["plain", "`memwatch watch --peak`", "times plain"]
    print_table(headers, [[f"{plain:.1f} s", f"{traced:.1f} s", f"{traced / plain:.2f}"]])


if __name__ == "__main__":
    main()
