"""How much memory and how many cores this process may use, cgroup limits included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_NO_LIMIT = 1 << 62
# limit, usage, and the entries of memory.stat for cache that the kernel would give back
_RECLAIMABLE = ("inactive_file", "active_file", "slab_reclaimable")
_MEMORY_FILES = (
    ("memory.max", "memory.current", _RECLAIMABLE),
    # Above this one the kernel kills nothing, but it slows the job almost to a stop.
    ("memory.high", "memory.current", _RECLAIMABLE),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)


def membership_of(pid: int | None) -> Path:
    return Path(f"/proc/{pid}/cgroup") if pid else _MEMBERSHIP


def available_memory(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    room = [psutil.virtual_memory().available]
    for group in _groups("memory", root, membership):
        for limit_file, usage_file, cache_entries in _MEMORY_FILES:
            limit = _words(group / limit_file)
            # Version 1 writes "no limit" as a huge number, and the statistics are slow to read.
            is_limited = limit and limit[0].isdigit() and int(limit[0]) < _NO_LIMIT
            if is_limited and (usage := _words(group / usage_file)):
                statistics = _counts(group / "memory.stat")
                cache = sum(statistics.get(entry, 0) for entry in cache_entries)
                room.append(int(limit[0]) - int(usage[0]) + cache)
    return max(0, min(room))


def memory_limit(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    groups = _groups("memory", root, membership)
    limits = (_words(group / files[0]) for group in groups for files in _MEMORY_FILES)
    stated = [int(limit[0]) for limit in limits if limit and limit[0].isdigit()]
    return min([psutil.virtual_memory().total, *stated])


def out_of_memory_kills(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    """How often the kernel has killed a process of our cgroup because memory ran out."""
    return sum(
        _counts(group / file).get("oom_kill", 0)
        for group in _groups("memory", root, membership)
        for file in ("memory.events", "memory.oom_control")
    )


def available_cores(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> int:
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _groups("cpu", root, membership):
        quota = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0].isdigit():
            cores.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(count or 1 for count in cores)


def sees_cgroup(root: Path = _CGROUP_ROOT, membership: Path = _MEMBERSHIP) -> bool:
    """False if the process has a cgroup whose limit cannot be read from here, as from a sidecar."""
    return not _text(membership) or any(_groups("memory", root, membership))


def _groups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """The process's cgroup and each one above it, since any of them may hold the limit."""
    lines = [line.split(":", 2) for line in _text(membership).splitlines()]
    # Where both versions of cgroups are mounted, a controller belongs to only one of them.
    named = [line for line in lines if controller in line[1].split(",")]
    for line in named or [line for line in lines if not line[1]]:
        top, group = root / controller if line[1] else root, Path(line[2].lstrip("/"))
        process = membership.parent
        if not process.name.isdigit() or ":".join(line) in _text(_MEMBERSHIP).splitlines():
            yield from (top / level for level in (group, *group.parents))
        else:
            yield from _groups_of_another(process, top, group)


def _groups_of_another(process: Path, top: Path, group: Path) -> list[Path]:
    """A container mounts only its own part of the tree, so the process's mount is tried too."""
    parts = [part for part in group.parts if part != ".."]
    for mount in (top, process / "root" / top.relative_to(top.anchor)):
        for start in range(len(parts) + 1):
            below = Path(*parts[start:])
            if process.name in _words(mount / below / "cgroup.procs"):
                return [mount / level for level in (below, *below.parents)]
    return []


def _counts(path: Path) -> dict[str, int]:
    words = _words(path)
    pairs = zip(words[::2], words[1::2], strict=False)
    return {name: int(count) for name, count in pairs if count.isdigit()}


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
