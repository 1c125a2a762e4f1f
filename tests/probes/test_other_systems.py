"""What differs on macOS and in newer releases of glibc, made to happen here."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from memwatch.probes import process

# As glibc 2.42 makes a stack: one mapping, whose first page is a guard by madvise.
STACKS = """
import ctypes, mmap
from memwatch.probes.mappings import _stack_bytes, anonymous_bytes

MADV_GUARD_INSTALL, size = 102, _stack_bytes() + mmap.PAGESIZE
kept = []
for guarded in (True, False):
    before = anonymous_bytes(without_glibc_heaps=True, without_stacks=True)
    for _ in range(3):
        kept.append(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | (0x20000 if guarded else 0)))
        if guarded:
            kept[-1].madvise(MADV_GUARD_INSTALL, 0, mmap.PAGESIZE)
    print(round((anonymous_bytes(without_glibc_heaps=True, without_stacks=True) - before) / size))
"""
CACHE = """
from memwatch.probes.allocators import Glibc, c_library

libc = c_library()
heap = Glibc(libc)
before = min(heap.read().live for _ in range(3))
for size in range(24, 1033, 16):
    for block in [libc.malloc(size) for _ in range(16)]:
        libc.free(block)
print(heap.read().live - before)
"""


def test_a_stack_with_its_guard_inside_is_left_out_but_a_mapping_of_its_size_is_not(project):
    done = project.call(sys.executable, project.write("p.py", STACKS))
    if "Invalid argument" in done.stderr:
        pytest.skip("guard pages by madvise need Linux 6.13")
    assert done.stdout.split() == ["0", "3"], done.stderr


def test_a_thread_cache_as_deep_as_in_glibc_2_43_is_not_growth(project):
    script = project.write("p.py", CACHE)
    done = project.call(sys.executable, script, GLIBC_TUNABLES="glibc.malloc.tcache_count=16")
    assert abs(int(done.stdout)) < 4096, done.stderr


def test_a_childs_memory_counts_where_only_root_may_read_its_unique_pages(monkeypatch):
    def refuse(self):
        raise psutil.AccessDenied(self.pid)

    code = "kept = b'x' * (40 << 20); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        child.stdout.readline()
        monkeypatch.setattr(psutil.Process, "memory_full_info", refuse)
        monkeypatch.setattr(process, "sys", SimpleNamespace(platform="darwin"))
        added = process.added_by([psutil.Process(child.pid)], psutil.Process(os.getpid()))
        child.communicate(b"\n")
    assert 40 << 20 < added < 60 << 20
