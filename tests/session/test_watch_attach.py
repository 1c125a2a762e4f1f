"""`watch --pid N --attach`, with gdb, on processes that these tests start."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--attach needs Linux")

SYSTEM_PYTHON = "/usr/bin/python3"

# The main thread waits for a line, and prints the value of the expression in it.
ANSWERING = """
import gc, json, os, signal, sys, threading, time, tracemalloc

def state():
    return dict(
        threads=sorted(os.listdir("/proc/self/task")),
        descriptors=sorted(os.listdir("/proc/self/fd")),
        children=open(f"/proc/self/task/{os.getpid()}/children").read(),
        python_threads=[thread.name for thread in threading.enumerate()],
        imports=[sys.path, id(sys.meta_path), list(map(repr, sys.meta_path))],
        collector=[gc.isenabled(), gc.get_threshold(), repr(gc.set_threshold), gc.callbacks],
        tracing=[tracemalloc.is_tracing(), repr(tracemalloc.start)],
        hooks=repr([sys.gettrace(), sys.getprofile(), threading.getprofile()]),
        signals=repr([signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(2)]),
        names=sorted(globals().keys() - {"line"}),
        environment=dict(os.environ),
    )

print("ready", flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""

LEAKING = """
import threading, time
kept, finalized_on = [], set()

class Cycle:
    def __init__(self):
        self.me = self
    def __del__(self):
        finalized_on.add(threading.get_native_id())

def work():
    began = time.monotonic()
    while True:
        while len(kept) < 100 * (time.monotonic() - began):  # as steady on a busy machine
            kept.append(bytes(20_000))
        for _ in range(100):
            Cycle()
        time.sleep(0.01)

worker = threading.Thread(target=work, daemon=True)
worker.start()
"""


def eventually(read, expected):
    deadline = time.monotonic() + 120
    while read() != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert read() == expected


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, seen
        seen += line


class Job(subprocess.Popen):
    def ask(self, expression):
        print(expression, file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())

    def state(self):
        return self.ask("state()")

    def finish(self):
        """It must end as it would have without memwatch."""
        assert self.communicate(timeout=120) == ("", "")
        assert self.returncode == 0


@pytest.fixture
def start(project, needed):
    needed(shutil.which("gdb"), "gdb")
    jobs = []

    def start(source, command=(sys.executable, "job.py"), **more):
        project.write("job.py", source)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        jobs.append(Job(command, cwd=project.folder, text=True, **pipes, **more))
        assert jobs[-1].stdout.readline() == "ready\n"
        return jobs[-1]

    yield start
    for job in jobs:
        with job:
            job.kill()


@pytest.fixture
def attach(project):
    watchers = []

    def attach(job, until="attached to"):
        arguments = ("--pid", job.pid, "--attach", "--duration", "3m", "--json", "watched.json")
        watchers.append(project.start("watch", *arguments))
        if until:
            read_until(watchers[-1].stderr, until)
        return watchers[-1]

    yield attach
    for watcher in watchers:
        with watcher:
            watcher.kill()


def result_of(project, watcher, *, interrupt=True):
    if interrupt:
        os.killpg(watcher.pid, signal.SIGINT)
    _, errors = watcher.communicate(timeout=120)
    assert watcher.returncode == 0 and "Traceback" not in errors, errors
    return json.loads((project.folder / "watched.json").read_text())["results"][0]


def attach_briefly(project, job):
    done = project.run("--pid", job.pid, "--attach", "--duration", "0.2", command="watch")
    assert done.returncode == 0, done.stderr
    return done.saved["results"][0]


def test_it_names_the_line_and_holder_and_leaves_the_process_as_it_was(project, start, attach):
    job = start(LEAKING + ANSWERING)
    before = job.state()
    watcher = attach(job, until="held by")
    assert job.state() != before
    sockets = [c for p in (job, watcher) for c in psutil.Process(p.pid).net_connections("all")]
    assert {c.family for c in sockets} == {socket.AF_UNIX}
    assert not any(os.path.exists(c.laddr) for c in sockets), "somebody else could connect"
    result = result_of(project, watcher)
    assert result["verdict"] == "leak"
    leak = result["diagnosis"]["leaks"][0]
    assert leak["sites"][0]["line"] == project.line_of("job.py", "kept.append")
    assert leak["holder"]["expression"] == "__main__.kept"
    eventually(job.state, before)
    assert job.ask("sorted(finalized_on - {os.getpid(), worker.native_id})") == []
    job.finish()


@pytest.mark.slow
def test_the_agent_leaves_when_memwatch_is_killed_while_tracing(project, start, attach):
    job = start(LEAKING + ANSWERING)
    before = job.state()
    watcher = attach(job, until="tracing Python's allocations")
    eventually(lambda: job.ask("__import__('_tracemalloc').is_tracing()"), True)
    watcher.kill()
    eventually(job.state, before)
    assert attach_briefly(project, job)["verdict"] == "inconclusive"
    eventually(job.state, before)
    job.finish()


@pytest.mark.slow
def test_a_forked_child_has_no_agent_and_a_second_watcher_is_refused(project, start, attach):
    forking = """
def in_child():
    if not (pid := os.fork()):
        parts = ("descriptors", "tracing", "collector")
        os._exit(any(state()[part] != at_first[part] for part in parts))
    return os.waitpid(pid, 0)[1]
"""
    job = start(forking + ANSWERING)
    job.ask("globals().update(at_first=state())")
    watcher = attach(job)
    assert job.ask("in_child()") == 0
    assert "another memwatch" in project.refusal("watch", "--pid", job.pid, "--attach")
    job.finish()
    notes = result_of(project, watcher, interrupt=False)["notes"]
    assert "the process has ended; only its parent can see how" in notes


@pytest.mark.slow
def test_a_process_that_is_busy_in_malloc_and_gets_signals_computes_the_same(project, start):
    job = start(
        """
        import math, select, signal, sys, threading

        def churn():
            return sum(len(bytearray(n * 37)) * math.sin(n) for n in range(3000))

        def check():
            while not select.select([sys.stdin], [], [], 0)[0]:
                assert churn() == expected

        expected = churn()
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        threading.Thread(target=check).start()
        print("ready", flush=True)
        check()
        signal.setitimer(signal.ITIMER_REAL, 0)
        """
    )
    for _ in range(2):
        attach_briefly(project, job)
    job.finish()


def test_a_signal_that_comes_while_gdb_holds_the_process_ends_its_wait(start, attach):
    job = start(
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        print("ready", flush=True)
        time.sleep(1000)
        """
    )
    watcher, process = attach(job, until=None), psutil.Process(job.pid)
    while process.status() != psutil.STATUS_TRACING_STOP:
        assert watcher.poll() is None
        time.sleep(0.001)
    job.terminate()
    job.finish()
    assert "has ended" in watcher.communicate(timeout=120)[1]


@pytest.mark.slow
def test_a_process_without_memwatch_keeps_its_own_modules_and_main_thread(project, start):
    venv.create(project.folder / "bare", symlinks=True)
    project.write("platform.py", "OWNER = 'the job'")
    job = start(
        """
        import sys
        assert "threading" not in sys.modules
        print("ready", flush=True)
        sys.stdin.read()
        import platform, threading, time
        assert "memwatch" in sys.modules and platform.OWNER == "the job"
        assert threading.current_thread() is threading.main_thread()
        assert threading.main_thread().is_alive()
        threading.Thread(target=lambda: (time.sleep(0.2), print("joined"))).start()
        """,
        command=[project.folder / "bare" / "bin" / "python", "job.py"],
        env={},
    )
    attach_briefly(project, job)
    assert job.communicate(timeout=120) == ("joined\n", "")


@pytest.mark.slow
def test_plain_pid_injects_nothing_and_a_missing_debugger_is_named(project, start):
    job = start(ANSWERING)
    before = job.ask("[state(), sorted(sys.modules)]")
    done, _ = project.watch("--pid", job.pid, "--duration", "0.2")
    assert "`--attach`" in done.stderr
    done = project.memwatch("watch", "--pid", job.pid, "--attach", PATH=str(project.folder))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "needs gdb" in done.stderr
    assert job.ask("[state(), sorted(sys.modules)]") == before
    job.send_signal(signal.SIGSTOP)
    eventually(psutil.Process(job.pid).status, psutil.STATUS_STOPPED)
    assert "is stopped" in project.refusal("watch", "--pid", job.pid, "--attach")


@pytest.fixture
def nobody(repository):
    """How to start Debian's Python as a user who is not root. It can read memwatch's files."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("only root can start another user's process")
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    path = f"{repository}{os.pathsep}{sysconfig.get_paths()['purelib']}"
    probe = ["env", f"PYTHONPATH={path}", SYSTEM_PYTHON, "-c", "import memwatch.cli, psutil"]
    if subprocess.run([*user, *probe], cwd="/", capture_output=True).returncode:
        pytest.skip("the system's Python cannot run this installation as another user")
    return user, ("env", f"PYTHONPATH={path}", SYSTEM_PYTHON, "-P", "-m", "memwatch", "watch")


@pytest.mark.slow
def test_root_can_attach_to_a_users_process_but_not_without_the_capability(project, start, nobody):
    user, watch = nobody
    job = start(ANSWERING, command=[*user, SYSTEM_PYTHON, "-c", ANSWERING])
    before, arguments = job.state(), ("--pid", job.pid, "--attach", "--duration", "0.2")
    done = project.call(*watch, *arguments)
    assert (done.returncode, "attached to" in done.stderr) == (0, True), done.stderr
    eventually(job.state, before)
    done = project.call("setpriv", "--bounding-set=-sys_ptrace", *watch, *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "permission" in done.stderr
    job.finish()


def test_an_agent_that_cannot_load_says_why_and_leaves_nothing(project, start):
    job = start("import sys; sys.modules['msgspec'] = None" + ANSWERING)
    before = job.state()
    assert "msgspec" in project.refusal("watch", "--pid", job.pid, "--attach")
    eventually(job.state, before)
    job.finish()


@pytest.mark.slow
def test_a_process_that_waits_for_a_lock_in_the_c_library_is_left_alone(project, start):
    job = start(
        """
        import ctypes, sys, threading
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        release = lambda: (sys.stdin.read(), libc.pthread_mutex_unlock(mutex))
        threading.Thread(target=release).start()
        print("ready", flush=True)
        libc.pthread_mutex_lock(mutex)
        assert "memwatch" not in sys.modules
        """
    )
    assert "not safe" in project.refusal("watch", "--pid", job.pid, "--attach")
    job.finish()


def test_a_program_that_is_not_python_is_refused_and_goes_on(project):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert "is not Python" in project.refusal("watch", "--pid", job.pid, "--attach")
        assert job.communicate(b"alive")[0] == b"alive"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--attach", "--", "true"], "--attach goes with --pid"),
        (["--attach", "--pid", "99999999"], "there is no process"),
        (["--attach", "--pid", "99999999", "--trace-calls"], "cannot work with --attach"),
    ],
)
def test_bad_usage_gets_one_line(project, arguments, cause):
    assert cause in project.refusal("watch", *arguments)


@pytest.mark.slow
def test_native_tracing_leaves_no_hook(project, start, attach):
    leaking = """
import ctypes, threading, time

def work():
    while True:
        ctypes.memset(malloc(50_000), 1, 50_000)
        time.sleep(0.01)

malloc = ctypes.pythonapi.PyMem_RawMalloc
malloc.restype = ctypes.c_void_p
threading.Thread(target=work, daemon=True).start()
"""
    venv.create(project.folder / "bare", symlinks=True)
    python = project.folder / "bare" / "bin" / "python"
    job = start(leaking + ANSWERING, command=[python, "job.py"], env={})
    before = job.state()
    result = result_of(project, attach(job, until="allocated at"))
    assert result["diagnosis"]["sites"][0]["line"] == project.line_of("job.py", "memset")
    assert result["diagnosis"]["missing"] == []
    eventually(lambda: job.state() | {"descriptors": before["descriptors"]}, before)
    # libunwind, which memray uses, opens one pipe for good.
    links = Path(f"/proc/{job.pid}/fd").iterdir()
    new = {os.readlink(link) for link in links if int(link.name) > 2}
    assert len(new) <= 1 and all(target.startswith("pipe:") for target in new)
    job.finish()


@pytest.mark.slow
def test_a_fit_that_is_under_way_is_counted_in_calls_and_its_hooks_are_removed(
    project, start, attach
):
    training = """
import threading
import keras, numpy as np, tensorflow as tf

kept, is_training = [], threading.Event()

class Log(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        kept.append(bytes(20_000))
        is_training.set()

def methods():
    kinds = (keras.Model, keras.callbacks.CallbackList, type(tf.function(len)))
    return [{name: id(value) for name, value in vars(kind).items()} for kind in kinds]

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
data = np.ones((4096, 4)), np.ones(4096)
fit = lambda: model.fit(*data, batch_size=2, epochs=10**6, verbose=0, callbacks=[Log()])
threading.Thread(target=fit, daemon=True).start()
is_training.wait()
"""
    job = start(training + ANSWERING)
    before = job.ask("methods()")
    watcher = attach(job, until="held by")
    assert job.ask("methods()") != before
    result = result_of(project, watcher)
    assert (result["verdict"], result["unit"]) == ("leak", "call")
    assert result["diagnosis"]["sites"][0]["line"] == project.line_of("job.py", "kept.append")
    eventually(lambda: job.ask("methods()"), before)


@pytest.mark.slow
def test_another_interpreter_gets_the_agent_from_the_cache_and_is_clean(project, start, needed):
    needed(os.path.exists(SYSTEM_PYTHON), SYSTEM_PYTHON)
    if project.call(SYSTEM_PYTHON, "-c", "import tomllib").returncode:
        pytest.skip("the system's Python is older than 3.11")
    if os.path.samefile(SYSTEM_PYTHON, sys.executable):
        pytest.skip("the system's Python is the one that runs the tests")
    level = LEAKING.replace("kept.append(bytes(20_000))", "kept[:] = [bytes(20_000)]; break")
    job = start(level + ANSWERING, command=[SYSTEM_PYTHON, "job.py"], env={})
    before, cache = job.state(), str(project.folder / "cache")
    arguments = ("--pid", job.pid, "--attach", "--duration", "15")
    done = project.run(*arguments, command="watch", XDG_CACHE_HOME=cache)
    assert done.saved["results"][0]["verdict"] == "clean", done.stderr
    assert job.ask("sys.modules['memwatch'].__file__").startswith(cache)
    eventually(job.state, before)
    job.finish()


@pytest.mark.slow
def test_a_child_that_is_forked_as_the_agent_arrives_collects_its_garbage(project, start):
    job = start(
        """
        import gc, os, select, sys, threading, time

        def fork():
            while not select.select([sys.stdin], [], [], 0)[0]:
                assert os.wait()[1] == 0 if os.fork() else os._exit(not gc.isenabled())

        sys.setswitchinterval(1e-5)
        threading.Thread(target=fork).start()
        print("ready", flush=True)
        sys.stdin.read()
        """
    )
    attach_briefly(project, job)
    job.finish()


@pytest.mark.slow
def test_python_3_14_needs_no_gdb(project, start, python_of, own_cache):
    polling = ANSWERING.replace("in sys.stdin:", "in iter(next_line, ''):")
    next_line = """
import select, sys
def next_line():
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
    return sys.stdin.readline()
"""
    job = start(LEAKING + next_line + polling, command=[python_of("3.14"), "job.py"])
    before, scratch = job.state(), project.folder / "scratch"
    scratch.mkdir()
    without_gdb = os.environ | {"PATH": str(scratch), "TMPDIR": str(scratch)}
    words = ("--pid", job.pid, "--attach", "--duration", "3m", "--json", "watched.json")
    with project.start("watch", *words, env=without_gdb) as watcher:
        read_until(watcher.stderr, "held by")
        result = result_of(project, watcher)
    assert result["diagnosis"]["leaks"][0]["holder"]["expression"] == "__main__.kept"
    eventually(job.state, before)
    assert job.ask("sorted(finalized_on - {os.getpid(), worker.native_id})") == []
    assert list(scratch.glob("memwatch-*")) == []
    job.finish()


@pytest.mark.slow
def test_gdb_takes_over_where_the_main_thread_of_python_3_14_waits(
    project, start, python_of, own_cache
):
    job = start(ANSWERING, command=[python_of("3.14"), "job.py"])
    before = job.state()
    attach_briefly(project, job)
    eventually(job.state, before)  # the script that came too late does nothing
    job.finish()


def test_a_servers_requests_are_counted(project, start, attach):
    server = """
import logging, threading, time, urllib.request, werkzeug.serving

def app(environ, start_response):
    start_response("200 OK", [])
    return [b"ok"]

def ask():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        opener.open(f"http://127.0.0.1:{server.port}/").close()
        time.sleep(0.01)

logging.disable()
server = werkzeug.serving.make_server("127.0.0.1", 0, app)
for work in (server.serve_forever, ask):
    threading.Thread(target=work, daemon=True).start()
"""
    job, method = start(server + ANSWERING), "id(werkzeug.serving.WSGIRequestHandler.run_wsgi)"
    before, watcher = job.ask(method), attach(job)
    eventually(lambda: job.ask(method) != before, True)
    job.ask("time.sleep(2)")
    assert result_of(project, watcher)["unit"] == "request"
    eventually(lambda: job.ask(method), before)
