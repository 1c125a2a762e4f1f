"""The launcher process. It answers one JSON request a line, and cleans up when its input ends."""

import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
import traceback
from typing import Any, BinaryIO

from memwatch.adapter import runtime
from memwatch.probes.process import family
from memwatch.processes import worker_main
from memwatch.processes.processes import adopt_orphans, kill_family


class _Forked:
    """The part of `subprocess.Popen` that the launcher needs, for a fork."""

    def __init__(self, folder: str, address: str, private_files: list[BinaryIO]) -> None:
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                for file in private_files:
                    file.close()
                if numpy := sys.modules.get("numpy"):
                    numpy.random.seed()  # or every worker would draw the same numbers
                worker_main.serve(folder, address)
            except BaseException:
                traceback.print_exc()
            os._exit(1)

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


class _Launcher:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._workers: dict[int, _Forked | subprocess.Popen[bytes]] = {}
        self._can_fork = False
        # Moved aside, so that no import and no worker can read or write the protocol.
        self._requests = open(os.dup(0), "rb", buffering=0)  # noqa: SIM115
        self._replies = open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def preload(self, modules: list[str]) -> None:
        # The import takes seconds, in which the parent may be killed.
        watcher = threading.Thread(target=self._await_greeting, daemon=True)
        watcher.start()
        if modules:
            gc.disable()  # collections find little here, and take a tenth of the import's time
            runtime.preload()
            for module in modules:
                importlib.import_module(module)
            gc.freeze()
            gc.enable()
        self._reply(None)
        watcher.join()
        self._can_fork = (
            bool(modules) and threading.active_count() == 1 and not runtime.runtime_started()
        )

    def serve(self) -> None:
        try:
            while line := self._requests.readline():
                action, arguments = json.loads(line)
                self._reply(getattr(self, action)(*arguments))
        finally:
            self._clean_up()

    def start(self, folder: str, address: str, spawn_with: dict[str, str] | None) -> list[Any]:
        worker: _Forked | subprocess.Popen[bytes]
        if self._can_fork and spawn_with is None:
            worker = _Forked(folder, address, [self._requests, self._replies])
        else:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", worker_main.__name__, folder, address],
                env=os.environ | (spawn_with or {}),
                start_new_session=True,
            )
        self._workers[worker.pid] = worker
        return [worker.pid, isinstance(worker, _Forked)]

    def exit_code(self, pid: int) -> int | None:
        return self._workers[pid].poll()

    def end(self, pid: int) -> None:
        kill_family(pid)
        self._workers.pop(pid).wait()

    def _await_greeting(self) -> None:
        if not self._requests.readline():
            self._clean_up()

    def _clean_up(self) -> None:
        for pid in list(self._workers):
            self.end(pid)
        for orphan in family(os.getpid())[1:]:
            kill_family(orphan.pid)
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)  # TensorFlow takes a second to shut down, and nothing here needs it to

    def _reply(self, value: object) -> None:
        try:
            self._replies.write(json.dumps(value).encode() + b"\n")
        except BrokenPipeError:
            self._clean_up()


if __name__ == "__main__":
    adopt_orphans()
    launcher = _Launcher(sys.argv[1])
    launcher.preload(sys.argv[2:])
    launcher.serve()
