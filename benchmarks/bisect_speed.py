"""A search over 64 commits, against one `memwatch run` of the leaking step."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from harness import MEMWATCH, print_table

COMMITS, FIRST_BAD = 64, 41
STEP = "import app\n\n\ndef step():\n    app.work()\n"
# Each step does some work, and from one commit on it keeps a result.
WORK = {
    "a fast step": "",
    "a step of 2 ms": "time.sleep(0.002)",
}
APP = "import time\n\nkept = []\n\n\ndef work():  # {number}\n    {work}\n    {last_line}\n"


def git(folder, *arguments):
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def make_history(folder, work):
    git(folder, "init", "-q")
    (folder / "train.py").write_text(STEP)
    for number in range(COMMITS):
        last_line = "kept.append(bytes(1000))" if number >= FIRST_BAD else "bytes(1000)"
        (folder / "app.py").write_text(APP.format(number=number, work=work, last_line=last_line))
        git(folder, "add", "app.py")
        git(folder, "commit", "-q", "-m", f"Commit {number}")
    return git(folder, "rev-list", "--reverse", "HEAD").split()


def timed(folder, *arguments):
    started = time.monotonic()
    command = [*MEMWATCH, *arguments, "--json", "saved.json"]
    subprocess.run(command, cwd=folder, capture_output=True)
    return time.monotonic() - started, json.loads((folder / "saved.json").read_text())


def row(name, work):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commits = make_history(folder, work)
        timed(folder, "run", "train.py:step", "--iterations", "10")  # warms the file cache
        one_run, _ = timed(folder, "run", "train.py:step")
        search, saved = timed(folder, "bisect", "train.py:step", "--good", commits[0])
    answer = saved["bisect"]
    right = "yes" if answer["first_bad"] == commits[FIRST_BAD] else "NO"
    times = (f"{one_run:.1f} s", f"{search:.1f} s", f"{search / one_run:.1f}")
    return name, right, len(answer["steps"]), *times


if __name__ == "__main__":
    print_table(
        ("step", "right commit", "commits measured", "one run", "the search", "ratio"),
        [row(name, work) for name, work in WORK.items()],
    )
