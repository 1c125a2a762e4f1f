"""Programs print the state of their process, and must print the same watched as unwatched.

The differences that docs/watching.md allows are taken out here, each by name.
"""

import json
import os
import subprocess
import sys

import pytest

STATE = """
    import atexit, faulthandler, gc, json, locale, logging, os, random, resource, signal, socket
    import stat, sys, threading, time, tracemalloc, warnings

    def named(value):
        return getattr(value, "__qualname__", None) or repr(value)

    def descriptors():
        found = set()
        for number in range(1024):
            try:
                file = os.fstat(number)
                is_own_pipe = stat.S_ISFIFO(file.st_mode) and not os.get_inheritable(number)
            except OSError:
                continue
            found.add((number, is_own_pipe, file.st_ino))
        return found

    def lasting_descriptors():
        # Without the file in /proc that memwatch's thread may be reading at this moment.
        looks = [time.sleep(0.07) or descriptors() for _ in range(5)]
        return sorted(entry[:2] for entry in set.intersection(*looks))

    def state():
        return {
            "threads": sorted(thread.name for thread in threading.enumerate()),
            "signals": {s.name: named(signal.getsignal(s)) for s in signal.Signals},
            "blocked signals": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "wake-up descriptor": signal.set_wakeup_fd(-1),
            "timers": [signal.getitimer(which) for which in range(3)],
            "trace": [named(sys.gettrace()), named(threading.gettrace())],
            "profile": [named(sys.getprofile()), named(threading.getprofile())],
            "hooks": [named(h) for h in (sys.excepthook, sys.unraisablehook, threading.excepthook)],
            "switch interval": sys.getswitchinterval(),
            "recursion limit": sys.getrecursionlimit(),
            "warnings": repr(warnings.filters),
            "logging": [logging.root.level, repr(logging.root.handlers), logging.root.disabled],
            "environment": dict(os.environ),
            "random": random.random(),
            "collector": [gc.isenabled(), gc.get_threshold(), gc.get_debug(), len(gc.callbacks)],
            "frozen": gc.get_freeze_count(),
            "tracemalloc": tracemalloc.is_tracing(),
            "faulthandler": faulthandler.is_enabled(),
            "locale": locale.setlocale(locale.LC_ALL),
            "socket timeout": socket.getdefaulttimeout(),
            "limits": [resource.getrlimit(which) for which in range(10)],
            "priority": os.nice(0),
            "folder": os.getcwd(),
            "path": sys.path,
            "descriptors": lasting_descriptors(),
        }

    def show(moment):
        print(json.dumps({"moment": moment, **state()}), flush=True)

    random.seed(0)
    atexit.register(show, "at exit")
"""
PROGRAMS = {
    "short": """
        import os, subprocess, sys
        from state import show
        show("start")
        if os.fork() == 0:
            __import__("random").seed(0)  # Python seeds each fork anew
            show("in a fork")
            os._exit(0)
        os.wait()
        subprocess.run([sys.executable, "-c", "import state"])
    """,
    "own settings": """
        import gc, logging, signal, sys, threading, time, tracemalloc, warnings
        from state import show
        def mine(*_): pass
        signal.signal(signal.SIGUSR1, mine)
        warnings.simplefilter("error")
        logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
        gc.set_threshold(123, 4, 5)
        sys.setswitchinterval(0.002)
        sys.settrace(mine), sys.setprofile(mine), threading.setprofile(mine)
        tracemalloc.start(3)
        show("start")
        leak()
        show("after the explanation")
    """,
    "python leak": """
        from state import show
        show("start")
        leak()
        show("after the explanation")
    """,
    "native leak": """
        import ctypes
        from state import show
        malloc = ctypes.pythonapi.PyMem_RawMalloc
        show("start")
        leak(lambda size: malloc(size) and None)
        show("after the explanation")
    """,
}
# Unwatched, the file is there from the start. Watched, it comes when memwatch has named the line.
LEAK = """
    import os, sys, time

    def leak(make=bytes, kept=[]):
        deadline = time.monotonic() + 150
        while not os.path.exists(f"{sys.argv[0]}.done") and time.monotonic() < deadline:
            kept.append(make(100_000))
            time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def printed(shared_project):
    """By program: what it printed unwatched and watched, and what memwatch printed."""
    project, watched, plain = shared_project, {}, {}
    project.write("state.py", STATE)
    project.write("leaking.py", LEAK)
    for name, source in PROGRAMS.items():
        project.write(f"{name}.py", f"        from leaking import leak{source}")
        marker = project.write(f"{name}.py.done", "")
        command = [sys.executable, f"{name}.py"]
        plain[name] = subprocess.check_output(command, cwd=project.folder, text=True)
        marker.unlink()
        watched[name] = project.start("watch", f"{name}.py")
    found = {}
    for name, process in watched.items():
        said = ""
        while "allocated at" not in said and (line := process.stderr.readline()):
            said += line
        project.write(f"{name}.py.done", "")
        found[name] = plain[name], process.communicate(timeout=200)[0], said
    return found


def without_allowed_differences(state, name):
    ours = [entry for entry in state["descriptors"] if entry[0] >= 255]
    assert len(ours) <= 1
    if name == "native leak":  # libunwind's pipe
        ours += [entry for entry in state["descriptors"] if entry[1]][:2]
    state["descriptors"] = [entry for entry in state["descriptors"] if entry not in ours]
    state["environment"].pop("PYTEST_CURRENT_TEST", None)
    if state["environment"].pop("MEMWATCH_JOB", None):
        ours, _, theirs = state["environment"].pop("PYTHONPATH").partition(os.pathsep)
        assert ours.endswith("startup")
        state["environment"] |= {"PYTHONPATH": theirs} if theirs else {}
    return state


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_process_is_as_it_is_unwatched(printed, name):
    plain, watched, said = printed[name]
    assert name == "short" or "allocated at" in said
    plain, watched = ([json.loads(line) for line in text.splitlines()] for text in (plain, watched))
    assert len(plain) >= 3
    for states in zip(plain, watched, strict=True):
        expected, found = (without_allowed_differences(state, name) for state in states)
        assert found == expected


def test_the_start_and_the_end_of_tracing_are_announced(printed):
    said = printed["python leak"][2]
    assert said.index("tracing Python's allocations") < said.index("tracing ended after")
