"""Which descriptors, threads and children there are more of."""

import contextlib
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from memwatch.model import Grower, SignalName
from memwatch.probes.process import private_bytes

Inventory = Counter[str]


def _descriptors() -> Inventory:
    if not os.path.isdir("/proc/self/fd"):
        return Counter(f"descriptor for {_general(f.path)}" for f in psutil.Process().open_files())
    found: Inventory = Counter()
    for entry in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found[f"descriptor for {_general(os.readlink(f'/proc/self/fd/{entry}'))}"] += 1
    return found


def _threads() -> Inventory:
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            names.setdefault(int(task.name), (task / "comm").read_text(errors="replace").strip())
    return Counter(f"thread {_general(name)}" for name in names.values())


def _children() -> Inventory:
    found: Inventory = Counter()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            ended = child.status() == psutil.STATUS_ZOMBIE
            found[f"{'ended, unreaped' if ended else 'running'} process {child.name()}"] += 1
    return found


def _child_memory() -> Inventory:
    found: Inventory = Counter()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            words = " ".join([child.name(), *child.cmdline()[1:]]).split()
            found[f"child process `{' '.join(words)[:60]}`"] += private_bytes(child)
    return found


INVENTORIES: dict[SignalName, Callable[[], Inventory]] = {
    "descriptors": _descriptors,
    "threads": _threads,
    "children": _children,
    "child_memory": _child_memory,
}


def growers(signal: SignalName, before: Inventory, iterations: int) -> list[Grower]:
    gained = (INVENTORIES[signal]() - before).most_common(3)
    if signal == "child_memory":
        return [Grower(f"bytes in {what}", size / iterations) for what, size in gained]
    return [Grower(what, count / iterations) for what, count in gained]


def _general(name: str) -> str:
    """Without the numbers and random names that make each one different."""
    return re.sub(r"\d+", "N", re.sub(r"/tmp\w{8}\b", "/tmp*", name))
