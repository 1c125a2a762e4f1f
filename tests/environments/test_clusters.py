"""The recipes of docs/clusters.md, run as they are written, on the real engines.

Each job goes on until its recording has a holder, so nothing depends on the machine's speed.
"""

import csv
import json
import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

import offline
import pytest

from memwatch.module_command import LIBRARY_FOLDER
from memwatch.processes.interpreter import find_interpreter

pytestmark = pytest.mark.slow

PROGRESS = """
    import pathlib, time

    BEGAN = time.monotonic()

    def has_found(*words):
        text = "".join(file.read_text() for file in pathlib.Path().glob("**/*.jsonl"))
        return all(word in text for word in words) or time.monotonic() - BEGAN > 150

    def has_run_on_after(*words, found_at=[]):
        '''Tracing holds up the processes that wait for tasks, so they get time to catch up.'''
        age = time.monotonic() - BEGAN
        found_at += [age] * has_found(*words)
        return bool(found_at) and age > 1.3 * found_at[0]

    def is_hooked():
        import sys
        registry = sys.modules.get("memwatch.hook_registry")
        return bool(registry and set(registry.installed()) - {"os.register_at_fork"})
"""
TRAIN = """
    import time, torch, torch.distributed as distributed, progress

    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    model, samples, done = torch.nn.Linear(64, 1024), [], torch.zeros(1)
    while not done:
        for _ in range(40):
            logits = model(torch.ones(32, 64))
            if distributed.get_rank() == 1:
                samples.append(logits.detach().softmax(-1))
            time.sleep(0.02)
        done += progress.has_found('"retained_by":["')
        distributed.all_reduce(done)
    distributed.destroy_process_group()
"""
EMBED = """
    import os, time, ray, progress

    @ray.remote
    class Embedder:
        def __init__(self):
            self.seen = {}

        def embed(self, number):
            self.seen[number] = os.urandom(100_000)

        def download(self):
            return bytes(200_000)

        def ping(self):
            return os.environ.get("SET_UP")

        def is_hooked(self):
            return progress.is_hooked()

    ray.init(
        namespace="test",
        runtime_env={"worker_process_setup_hook": lambda: os.environ.update(SET_UP="yes")},
    )
    embedder = Embedder.options(name="embedder", lifetime="detached").remote()
    print("set up:", ray.get(embedder.ping.remote()), ray.get(embedder.is_hooked.remote()))
    references, began = [], time.monotonic()
    wanted = '"expression":"<Embedder>.seen"', '.references"', '"routed"'
    while not progress.has_run_on_after(*wanted):
        for _ in range(20):
            ray.get([embedder.embed.remote(os.urandom(8)), embedder.ping.remote()])
            while len(references) < 15 * (time.monotonic() - began):
                references.append(embedder.download.remote())
                ray.get(embedder.embed.remote(os.urandom(8)))  # so every few tasks have one
            time.sleep(0.04)
"""
RAY_AFTERWARDS = """
    import time, ray
    from ray.experimental.internal_kv import _internal_kv_list

    ray.init(namespace="test")
    embedder = ray.get_actor("embedder")
    while ray.get(embedder.is_hooked.remote()):
        time.sleep(0.2)
    own = ray.get_runtime_context().get_job_id().encode()
    keys = _internal_kv_list("", namespace="fun")
    print("left:", [key for key in keys if b"memwatch/" in key and own not in key])
    print("answer:", ray.get(ray.remote(lambda: 42).remote()))
    time.sleep(5)
"""
FEATURES = """
    import os, time, progress, steps
    from distributed import Client

    def featurize():
        steps.computed.append(os.urandom(100_000))
        time.sleep(0.02)

    def score():
        time.sleep(0.02)

    with Client() as client:
        client.wait_for_workers(2)
        while not progress.has_found('"retained_by":["', '"routed"'):
            for task in (featurize, score) * 10:
                client.submit(task, workers="alice", pure=False).result()
"""
DASK_AFTERWARDS = """
    import time, progress
    from distributed import Client

    def look(dask_worker):
        return progress.is_hooked() or "memwatch" in dask_worker.handlers

    with Client("tcp://127.0.0.1:8786") as client:
        print("left:", any(client.run(look).values()))
"""
TASKS = """
    import os, time, celery, progress

    app, kept = celery.Celery("tasks", broker="filesystem://"), []
    folders = {"data_folder_in": "queue", "data_folder_out": "sent"}
    app.conf.broker_transport_options = folders | {"polling_interval": 0.02}
    app.conf.worker_prefetch_multiplier = 0
    app.conf.worker_enable_remote_control = False

    @app.task
    def resize():
        kept.append(os.urandom(100_000))

    @app.task
    def notify():
        pass

    if __name__ == "__main__":
        while not progress.has_run_on_after('"retained_by":["', '"routed"'):
            for name in ("tasks.resize", "tasks.notify", "tasks.notify") * 5:
                app.send_task(name)
                (message,) = os.listdir("sent")  # the worker would read a file that is half written
                os.rename(f"sent/{message}", f"queue/{message}")
                time.sleep(0.01)
            while os.listdir("queue") and not progress.has_found("never"):
                time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def recipes(repository):
    text = (repository / "docs" / "clusters.md").read_text()
    blocks = [block.strip() for block in re.findall(r"```sh\n(.*?)```", text, re.S)]
    return dict(zip(("torchrun", "merge", "ray", "dask", "celery"), blocks, strict=True))


@pytest.fixture(scope="module")
def cluster(other_python, shared_project, tmp_path_factory, needed, own_cache):
    """Runs a shell script in a new project, where the engines' Python has memwatch installed."""
    python = other_python("torch-jax")
    if not offline.is_possible():
        if os.geteuid():
            pytest.skip("this user cannot make a network namespace")
        needed(False, "unshare")
    code = Path(find_interpreter(str(python)).code)

    def cluster(script, **files):
        project = type(shared_project)(tmp_path_factory.mktemp("cluster"))
        for name, text in (files | {"progress": PROGRESS}).items():
            project.write(f"{name}.py", text)
        command = shlex.join([sys.executable, "-E", "-P", "-m", "memwatch"])
        project.write(
            "bin/memwatch",
            f"""
            #!/bin/bash
            [[ $1 = watch && $* != *--inside* ]] && set -- watch --python {python} "${{@:2}}"
            exec {command} "$@"
            """,
        ).chmod(0o755)
        (project.folder / "installed").symlink_to(code)
        folders = [project.folder / "installed", code.with_name(LIBRARY_FOLDER), project.folder]
        done = project.call(
            *(sys.executable, offline.__file__, "bash", "-c", textwrap.dedent(script)),
            PATH=f"{project.folder / 'bin'}:{python.parent}:{os.environ['PATH']}",
            PYTHONPATH=":".join(map(str, folders)),
            ON_HOST=f"{sys.executable} -E {offline.__file__} --host",
        )
        project.said = done.stdout + done.stderr
        assert done.returncode == 0, project.said
        return project

    return cluster


def result_in(project, name):
    result = json.loads((project.folder / name).read_text())["results"][0]
    return result, {process["name"]: process for process in result["processes"]}


def cause(project, process, file, text):
    """Its holder, after checking that its line is the one with this text."""
    (site, *_), (leak, *_) = process["diagnosis"]["sites"], process["diagnosis"]["leaks"]
    assert (Path(site["file"]).name, site["line"]) == (file, project.line_of(file, text))
    return leak["holder"]["expression"]


def test_two_torchrun_nodes_merge_into_one_verdict(cluster, recipes):
    node = shlex.quote(recipes["torchrun"])
    project = cluster(
        f"""
        export RECORDINGS=shared MASTER=127.0.0.1
        NODE=0 $ON_HOST gpu-06 bash -c {node} &
        NODE=1 $ON_HOST gpu-07 bash -c {node} && wait $! || exit
        {recipes["merge"]}; echo "merged: $?"
        memwatch merge shared/gpu-06-*; echo "alone: $?"
        """,
        train=TRAIN,
    )
    result, processes = result_in(project, "report/run.json")
    assert (result["name"], result["verdict"]) == ("train", "leak")
    assert [(p["name"], p["host"], p["rank"], p["daemon"]) for p in result["processes"]] == [
        ("rank 0", "gpu-06", 0, False),
        ("rank 1", "gpu-07", 1, False),
        ("torchrun", "gpu-06", None, True),
        ("torchrun", "gpu-07", None, True),
    ]
    assert cause(project, processes["rank 1"], "train.py", "append") == "__main__.samples"
    assert result["job"]["total_peak_bytes"] > 2 * result["peak"]["bytes"]
    for words in ("merged: 1", "rank 1 on gpu-07 leaks", "alone: 4", "no recording has rank 1"):
        assert words in project.said
    with open(project.folder / "report" / "processes.csv") as file:
        assert {"rank 0", "rank 1"} <= {row["name"] for row in csv.DictReader(file)}


def test_a_ray_cluster_that_was_started_before_the_job(cluster, recipes):
    project = cluster(
        f"""
        ray get-auth-token --generate > /dev/null  # for this cluster, in a home that is deleted
        ray start --head --num-cpus 1 --include-dashboard false --node-ip-address 127.0.0.1 \\
          --object-store-memory 1000000000 > /dev/null || exit
        {recipes["ray"]} || exit
        rm installed
        RAY_ADDRESS=auto memwatch watch --json afterwards.json afterwards.py
        """,
        embed=EMBED,
        afterwards=RAY_AFTERWARDS,
    )
    _, processes = result_in(project, "ray.json")
    actor, driver = processes["Embedder"], processes[None]
    assert (actor["verdict"], actor["unit"], actor["route"]) == ("leak", "task", "Embedder.embed")
    assert cause(project, actor, "embed.py", "urandom") == "<Embedder>.seen"
    assert (driver["verdict"], driver["signal"]) == ("leak", "object_store")
    assert cause(project, driver, "embed.py", "references.append") == "__main__.references"
    for words in ("set up: yes True", "left: []", "answer: 42"):
        assert words in project.said

    result, _ = result_in(project, "afterwards.json")
    notes = "\n".join(result["notes"])
    assert result["verdict"] == "inconclusive"
    assert "No module named 'memwatch'); install memwatch" in notes
    assert "the actor Embedder, which another job started" in notes


def test_a_dask_cluster_that_was_started_before_the_job(cluster, recipes):
    project = cluster(
        f"""
        export SCHEDULER=tcp://127.0.0.1:8786
        worker="dask worker $SCHEDULER --nthreads 1 --no-dashboard --host 127.0.0.1 --no-nanny"
        dask scheduler --host 127.0.0.1 --no-dashboard 2> /dev/null &
        $ON_HOST node-1 $worker --name alice --memory-limit 2GB 2> /dev/null &
        PYTHONPATH=. $ON_HOST node-2 $worker --name bob 2> /dev/null &
        {recipes["dask"]} && python afterwards.py
        """,
        features=FEATURES,
        steps="computed = []",
        afterwards=DASK_AFTERWARDS,
    )
    result, processes = result_in(project, "dask.json")
    alice = processes["alice"]
    assert (alice["verdict"], alice["host"], alice["route"]) == ("leak", "node-1", "featurize")
    assert alice["bytes_per_iteration"] == pytest.approx(50_000, rel=0.15)
    assert cause(project, alice, "features.py", "urandom") == "steps.computed"
    assert result["forecast"]["limit"] == 2e9 and alice["engine_log_bytes"]
    assert "memwatch: Dask's workers on node-2 are not watched" in project.said
    assert "left: False" in project.said


def test_a_celery_prefork_worker(cluster, recipes):
    project = cluster(
        f"""
        mkdir queue sent
        C_FORCE_ROOT=1 {recipes["celery"]} &
        python tasks.py && kill $! && wait $!
        """,
        tasks=TASKS,
    )
    result, _ = result_in(project, "celery.json")
    main, *children = result["processes"]
    assert (result["verdict"], result["unit"]) == ("leak", "task") and main["daemon"]
    assert result["job"]["route"] == "tasks.resize"
    assert cause(project, result, "tasks.py", "urandom") == "tasks.kept"
    assert sorted(child["name"].partition(" of celery@")[0] for child in children) == [
        "ForkPoolWorker-1",
        "ForkPoolWorker-2",
    ]
    assert all(child["ending"] in ("exited", None) for child in children)
