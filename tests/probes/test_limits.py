import psutil
import pytest

from memwatch.probes.limits import (
    available_cores,
    available_memory,
    memory_limit,
    out_of_memory_kills,
    sees_cgroup,
)

MIB = 1 << 20


def test_a_v2_limit_above_our_own_group_counts(project):
    membership = project.write("cgroup", "0::/pod/job\n")
    project.write("fs/pod/job/memory.max", "max")
    project.write("fs/pod/job/memory.current", "1")
    project.write("fs/pod/memory.max", str(100 * MIB))
    project.write("fs/pod/memory.current", str(60 * MIB))
    project.write("fs/pod/memory.stat", f"anon 1\ninactive_file {10 * MIB}\n")
    project.write("fs/pod/cpu.max", "50000 100000")
    assert available_memory(project.folder / "fs", membership) == 50 * MIB
    assert available_cores(project.folder / "fs", membership) == 1
    assert memory_limit(project.folder / "fs", membership) == 100 * MIB
    project.write("fs/pod/job/memory.events", "low 0\noom 3\noom_kill 2\n")
    assert out_of_memory_kills(project.folder / "fs", membership) == 2


def test_a_v1_limit_counts_where_a_container_sees_only_its_own_group(project):
    membership = project.write("cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n")
    project.write("fs/memory/memory.limit_in_bytes", str(100 * MIB))
    project.write("fs/memory/memory.usage_in_bytes", str(30 * MIB))
    assert available_memory(project.folder / "fs", membership) == 70 * MIB
    assert memory_limit(project.folder / "fs", membership) == 100 * MIB
    project.write("fs/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n")
    assert out_of_memory_kills(project.folder / "fs", membership) == 1


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    assert available_memory(tmp_path, tmp_path / "none") > 100 * MIB


def test_reclaimable_slab_is_room_and_memory_high_is_a_limit(project):
    membership = project.write("cgroup", "0::/job\n")
    project.write("fs/job/memory.max", str(200 * MIB))
    project.write("fs/job/memory.high", str(100 * MIB))
    project.write("fs/job/memory.current", str(90 * MIB))
    project.write("fs/job/memory.stat", f"slab_reclaimable {30 * MIB}\nslab_unreclaimable {MIB}\n")
    assert available_memory(project.folder / "fs", membership) == 40 * MIB
    assert memory_limit(project.folder / "fs", membership) == 100 * MIB


@pytest.mark.parametrize(
    ("line", "folder", "file"),
    [
        ("0::/../app.scope", "", "memory.max"),
        ("4:memory:/docker/app\n0::/", "memory", "memory.limit_in_bytes"),
    ],
)
def test_a_sidecar_reads_the_limit_of_the_target_and_never_its_own(project, line, folder, file):
    ours, membership = project.folder / "fs", project.write("proc/42/cgroup", f"{line}\n")
    project.write(ours / folder / file, str(64 * MIB))
    project.write(ours / folder / "cgroup.procs", "7\n")
    assert not sees_cgroup(ours, membership)
    assert memory_limit(ours, membership) == psutil.virtual_memory().total

    theirs = membership.parent / "root" / ours.relative_to("/") / folder
    project.write(theirs / file, str(500 * MIB))
    project.write(theirs / "cgroup.procs", "41\n42\n")
    assert sees_cgroup(ours, membership)
    assert memory_limit(ours, membership) == 500 * MIB


def test_the_host_reads_the_limit_of_a_container(project):
    membership = project.write("proc/42/cgroup", "0::/pod/app\n")
    project.write("fs/pod/app/cgroup.procs", "42\n")
    project.write("fs/pod/memory.max", str(500 * MIB))
    assert memory_limit(project.folder / "fs", membership) == 500 * MIB
