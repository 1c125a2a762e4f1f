import sys

PROGRAM = """
import ctypes, mmap, threading
from memwatch.probes.sampler import Sampler

HEAP = 64 << 20
libc, sampler = ctypes.CDLL(None), Sampler()
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

def gain_from(action):
    before = sampler.sample(0, 0).mapped
    action()
    print((sampler.sample(0, 0).mapped - before) >> 20)

def in_a_thread(blocks):
    thread = threading.Thread(target=lambda: [libc.malloc(60_000) for _ in range(blocks)])
    thread.start()
    thread.join()

in_a_thread(1)
gain_from(lambda: in_a_thread(2500))
reserved = libc.mmap(None, 3 * HEAP, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
gain_from(lambda: libc.mprotect(reserved + HEAP - reserved % HEAP, HEAP, 3))
"""


def test_a_threads_heaps_do_not_count_but_a_mapping_of_their_shape_does(project):
    done = project.call(sys.executable, project.write("p.py", PROGRAM))
    assert done.stdout.split() == ["0", "64"], done.stderr


def test_a_threads_heap_that_grows_after_a_fork_does_not_count(project):
    source = """
        import os, threading
        from memwatch.probes.sampler import Sampler

        def fork():
            if os.fork() == 0:
                sampler = Sampler()
                before = sampler.sample(0, 0).mapped
                kept = [b"x" * 50_000 for _ in range(600)]
                print((sampler.sample(0, 0).mapped - before) >> 22, flush=True)
                os._exit(0)
            os.wait()

        threading.Thread(target=fork).start()
    """
    assert project.call(sys.executable, project.write("p.py", source)).stdout == "0\n"


def test_the_pages_of_a_mapped_dataset_are_named_with_their_file(project):
    with (project.folder / "rows.bin").open("wb") as rows:
        rows.write(bytes(64 << 20))
    source = """
        import mmap
        file = open("rows.bin", "rb")
        rows = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        def step():
            rows.read(1 << 20)
        """
    project.write("p.py", source)
    done = project.run("p.py:step", "--epochs", 12, "--iterations", 5)
    result = done.results["p.py:step"]
    assert result["verdict"] in ("clean", "bounded")
    largest = result["rss_parts"][0]
    assert (largest["kind"], largest["file"]) == ("files", str(project.folder / "rows.bin"))
    assert "pages of memory-mapped files" in done.stdout
