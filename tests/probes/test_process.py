import os
import subprocess
import sys

from memwatch.probes.process import KnownFamily, family


def test_a_known_family_follows_children_that_start_and_end():
    family = KnownFamily(os.getpid())

    def pids():
        return [member.pid for member in family.members()]

    assert pids()[0] == os.getpid()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert child.pid in pids()
        child.communicate(b"\n")
    assert child.pid not in pids()


def test_the_children_of_another_process_are_found_whichever_thread_started_them():
    code = """
import subprocess, sys, threading
input()
threading.Thread(target=subprocess.run, args=(["sh", "-c", "echo; read line"],)).start()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], bufsize=0, **pipes) as other:
        assert len(family(other.pid)) == 1
        other.stdin.write(b"\n")
        other.stdout.readline()
        assert len(family(other.pid)) == 2
        other.communicate(b"\n")
