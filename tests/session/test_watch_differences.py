"""Programs print the state of their process, and must print the same watched as unwatched.

The differences that docs/differences.md allows are taken out here, each by name.
"""

import fnmatch
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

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
    "signals and forks": """
        import os, signal, subprocess, sys
        from state import show

        def takes_its_own_signal():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            os.kill(os.getpid(), signal.SIGUSR1)
            signal.sigwait([signal.SIGUSR1])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])

        takes_its_own_signal()
        show("start")
        for _ in range(10):
            assert os.wait()[1] == 0 if os.fork() else takes_its_own_signal() or os._exit(0)
        fork = "import os; os.wait() if os.fork() else os._exit(0)"
        thread = "import _thread, time; _thread.start_new_thread(time.sleep, (60,))"
        for code in (fork, f"{thread}; {fork}"):
            said = subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
            show(f"a new interpreter gave {said.count(b'multi-threaded')} warnings")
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


WITHOUT_A_LEAK = ("short", "signals and forks")
OURS = "{}.{}".format(*sys.version_info)
OTHERS = [release for release in ("3.11", "3.12", "3.13", "3.14") if release != OURS]
# It prints every attribute of a loaded module or class whose value is code of memwatch's.
CHANGES = """
    import json, os, sys
    import gunicorn.workers.gthread, gunicorn.workers.sync, multiprocessing.reduction
    import uvicorn.protocols.http.h11_impl, werkzeug.serving
    from memwatch import hook_registry

    def is_ours(value):
        code = getattr(getattr(value, "__func__", value), "__code__", None)
        file = str(getattr(code, "co_filename", ""))
        return file.startswith(os.path.dirname(hook_registry.__file__) + os.sep)

    if os.fork():
        os.wait()
    else:
        modules = [m for name, m in sys.modules.items() if not name.startswith(("memwatch", "__"))]
        owners = modules + [v for m in modules for v in vars(m).values() if isinstance(v, type)]
        owners = [o for o in owners if "memwatch" not in str(getattr(o, "__module__", ""))]
        changed = {f"{o.__name__}.{k}" for o in owners for k, v in vars(o).items() if is_ours(v)}
        print(json.dumps([sorted(changed), hook_registry.installed()]))
"""


def run_all(project, pythons):
    """By release and program: what it printed unwatched and watched, and what memwatch printed."""

    def run(release, name):
        script = project.write(
            f"{release} {name}.py", f"        from leaking import leak{PROGRAMS[name]}"
        )
        marker = project.write(f"{script.name}.done", "")
        plain = subprocess.check_output(
            [pythons[release], script.name], cwd=project.folder, text=True
        )
        marker.unlink()
        flags = () if release == OURS else ("--python", pythons[release])
        process, said = project.start("watch", *flags, script.name), ""
        while "allocated at" not in said and (line := process.stderr.readline()):
            said += line
        marker.touch()
        watched, rest = process.communicate(timeout=200)
        return plain, watched, said + rest

    project.write("state.py", STATE)
    project.write("leaking.py", LEAK)
    cases = [(release, name) for release in pythons for name in PROGRAMS]
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(lambda case: run(*case), cases), strict=True))


@pytest.fixture(scope="module")
def printed(shared_project):
    return run_all(shared_project, {OURS: sys.executable})


@pytest.fixture(scope="module")
def printed_by_others(shared_project, python_of, own_cache):
    pythons = {release: python_of(release, is_needed=False) for release in OTHERS}
    pythons = {release: python for release, python in pythons.items() if python}
    empty = shared_project.write("empty.py", "")
    for python in pythons.values():  # the agent's libraries are then fetched only once
        shared_project.memwatch("watch", "--python", python, empty)
    return run_all(shared_project, pythons)


def without_allowed_differences(state, said):
    ours = [entry for entry in state["descriptors"] if entry[0] >= 255]
    assert len(ours) <= 1
    if "tracing native allocations" in said:  # libunwind's pipe
        ours += [entry for entry in state["descriptors"] if entry[1]][:2]
    state["descriptors"] = [entry for entry in state["descriptors"] if entry not in ours]
    state["environment"].pop("PYTEST_CURRENT_TEST", None)
    if state["environment"].pop("MEMWATCH_JOB", None):
        ours, _, theirs = state["environment"].pop("PYTHONPATH").partition(os.pathsep)
        assert ours.endswith("startup")
        state["environment"] |= {"PYTHONPATH": theirs} if theirs else {}
    return state


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    "release", [OURS, *(pytest.param(other, marks=pytest.mark.slow) for other in OTHERS)]
)
def test_the_process_is_as_it_is_unwatched(request, python_of, release, name):
    python_of(release)
    printed = request.getfixturevalue("printed" if release == OURS else "printed_by_others")
    plain, watched, said = printed[release, name]
    assert name in WITHOUT_A_LEAK or "allocated at" in said, said
    plain, watched = ([json.loads(line) for line in text.splitlines()] for text in (plain, watched))
    assert len(plain) >= 3
    for states in zip(plain, watched, strict=True):
        expected, found = (without_allowed_differences(state, said) for state in states)
        assert found == expected


def test_the_start_and_the_end_of_tracing_are_announced(printed):
    said = printed[OURS, "python leak"][2]
    assert said.index("tracing Python's allocations") < said.index("tracing ended after")


def test_every_hook_is_in_the_registry_and_in_the_docs(project, repository):
    project.write("job.py", CHANGES)
    done = project.memwatch("watch", "--stop-before-limit", "--trace-calls", "job.py")
    assert done.stdout, done.stderr
    changed, installed = json.loads(done.stdout)
    assert {"os.waitpid", "ForkingPickler.loads", "SyncWorker.handle_request"} <= set(changed)
    assert set(changed) - set(installed) == set()
    listed = re.findall(r"`([^`]+)`", (repository / "docs" / "differences.md").read_text())
    assert [name for name in installed if not any(fnmatch.fnmatch(name, p) for p in listed)] == []
