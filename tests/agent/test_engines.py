"""Ranks, daemons, and the weighing of an engine's logs."""

import collections
import functools
import json
import os
import sys
import tracemalloc

import pytest

from memwatch.agent.job.engine_logs import EngineLogs
from memwatch.agent.job.roles import role_of
from memwatch.engines import registry
from memwatch.engines.ranks import read_rank
from memwatch.model.events import Identified, Limit, ProcessEnded, ProcessStarted, Reaped
from memwatch.model.processes import Identity
from memwatch.sources.tree import ProcessTree

SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}


def tf_config(kind, index):
    cluster = {"chief": ["a"], "worker": ["b", "c"], "ps": ["d"]}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM, Identity(rank=1, ranks=2)),
        (SLURM | {"RANK": "9", "WORLD_SIZE": "16"}, Identity(rank=9, ranks=16)),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "4"}, Identity(rank=0, ranks=4)),
        (SLURM | tf_config("worker", 1), Identity(rank=2, ranks=3)),
        (tf_config("chief", 0), Identity(rank=0, ranks=3)),
        (tf_config("ps", 0), Identity(name="ps 0")),
        (SLURM | {"TF_CONFIG": "{"}, Identity(rank=1, ranks=2)),
        ({"TF_CONFIG": "[]", "RANK": "captain", "WORLD_SIZE": "2"}, None),
        ({"RANK": "3"}, None),
    ],
)
def test_a_rank_is_that_of_the_innermost_launcher(variables, expected):
    assert read_rank(variables) == expected


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/env/ray/core/src/ray/gcs/gcs_server --log_dir=/tmp", "gcs_server"),
        ("python -u /env/ray/_private/log_monitor.py", "log_monitor"),
        ("python -m torch.distributed.run train.py", "torchrun"),
        ("python /env/bin/dask worker tcp://a", "Dask nanny"),
        ("python /env/bin/dask worker tcp://a --no-nanny", None),
        ("python /env/ray/_private/workers/default_worker.py", None),
        ("python monitor.py torchrun", None),
    ],
)
def test_daemons_are_known_by_their_command(command, name):
    daemon = registry.daemon(role_of(command.split()), command.split())
    assert (daemon and daemon.name) == name


@pytest.mark.parametrize(("is_shutdown", "code"), [(True, None), (False, -9)])
def test_sigkill_is_a_kill_unless_the_engine_is_shutting_down(is_shutdown, code):
    events = []
    tree = ProcessTree(os.getppid(), events.append, Limit(1e9), 0, script=(), stops=False)
    number = tree.agent_joined(ProcessStarted(os.getpid(), "worker", parent=os.getppid()))
    tree.identify(number, Identified(Identity(engine="Ray")))
    if is_shutdown:
        tree.shut_down("Ray")
    tree.reaped(Reaped(os.getpid(), -9))
    tree.agent_left(number)
    assert isinstance(events[-1], ProcessEnded) and events[-1].exit_code == code


def test_logs_weigh_about_what_they_allocated():
    first, second = collections.deque(maxlen=5000), collections.deque(maxlen=5000)
    split, logs = functools.lru_cache(10_000)(lambda key: "task"), EngineLogs()
    tracemalloc.start()
    try:
        for number in range(3000):
            key, data = f"task-{number:032}", os.urandom(1000)
            first.append((key, float(number), {"data": data}))
            second.append([key, data])
            split(f"other-{number:032}")
        allocated = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    for _ in range(2):
        weighed, _ = logs.read([first, second, split])
    assert weighed == pytest.approx(allocated, rel=0.1)
    assert logs.still_to_fill > allocated / 2


def test_data_that_the_user_keeps_too_is_not_put_down_to_a_log():
    kept = [os.urandom(100_000) for _ in range(50)]
    log, logs = collections.deque(((data,) for data in kept), maxlen=1000), EngineLogs()
    assert max(logs.read([log])[0] for _ in range(2)) < sys.getsizeof(kept[0])
