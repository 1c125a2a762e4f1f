import os
import subprocess
import sys

from memwatch.probes.process import KnownFamily


def test_a_known_family_follows_children_that_start_and_end():
    family = KnownFamily(os.getpid())

    def pids():
        return [member.pid for member in family.members()]

    assert pids()[0] == os.getpid()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert child.pid in pids()
        child.communicate(b"\n")
    assert child.pid not in pids()
