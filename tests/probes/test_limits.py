from memwatch.probes.limits import (
    available_cores,
    available_memory,
    memory_limit,
    out_of_memory_kills,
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
