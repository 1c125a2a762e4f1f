"""usage: python offline.py [--host NAME] COMMAND...

Runs a command with only the loopback address, because Ray and torchrun listen on every interface.
Every process that it starts ends with it. With --host, it only gives the command another host name,
and must itself run under this script.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 0x1
UNSHARE = [
    *("unshare", *([] if os.geteuid() == 0 else ["--map-root-user"])),
    *("--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
]


def is_possible():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def _inside(command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # Ray's sockets need a short path. It asks cloud metadata addresses unless it finds this file.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        variables = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, env=os.environ | variables).returncode


if __name__ == "__main__":
    again = [sys.executable, "-E", __file__]
    match sys.argv[1:]:
        case ["--inside", *command]:
            sys.exit(_inside(command))
        case ["--host", *rest]:
            os.execvp("unshare", ["unshare", "--uts", *again, "--named", *rest])
        case ["--named", name, *command]:
            socket.sethostname(name)
            os.execvp(command[0], command)
        case command:
            os.execvp("unshare", [*UNSHARE, *again, "--inside", *command])
