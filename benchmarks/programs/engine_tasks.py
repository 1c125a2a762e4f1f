"""Tasks of 10 ms with no leak, on two workers of Ray or Dask. `daemons` loads Ray's own daemons."""

import sys
import time

TASKS, WARM_UP, BATCH = 4000, 100, 20


def task(number):
    time.sleep(0.01)
    return number


def timed(run_batch):
    for start in range(-WARM_UP, TASKS, BATCH):
        if not start:
            began = time.monotonic()
        run_batch(range(start, start + BATCH))
    print(f"{TASKS / (time.monotonic() - began):.2f} tasks per second")


def start_ray():
    import ray

    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    return ray


def on_ray():
    ray = start_ray()
    remote = ray.remote(task)
    timed(lambda numbers: ray.get([remote.remote(number) for number in numbers]))


def on_dask():
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        timed(lambda numbers: client.gather(client.map(task, numbers)))


def daemons():
    """Prints what each daemon has gained, in MiB, as twice as many tasks run as the GCS keeps."""
    ray = start_ray()
    import psutil  # Ray brings its own

    def private(process):
        memory = process.memory_info()
        return (memory.rss - memory.shared) >> 20

    remote, began = ray.remote(lambda: None), time.monotonic()
    members = [p for p in psutil.Process().children(True) if not p.name().startswith("ray::IDLE")]
    names = [" ".join(p.cmdline()).split(" --")[0].rpartition("/")[2].strip() for p in members]
    levels = list(map(private, members))
    print("tasks", "seconds", *names, sep=" | ")
    for done in range(20_000, 200_001, 20_000):
        for _ in range(40):
            ray.get([remote.remote() for _ in range(500)])
        gains = (private(member) - level for member, level in zip(members, levels, strict=True))
        print(done, round(time.monotonic() - began), *gains, sep=" | ", flush=True)


if __name__ == "__main__":
    {"ray": on_ray, "dask": on_dask, "daemons": daemons}[sys.argv[1]]()
