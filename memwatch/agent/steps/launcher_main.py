"""The launcher process. It starts workers on request, and ends them when memwatch has gone."""

import contextlib
import gc
import importlib
import os
import shutil
import subprocess
import sys
import threading
import traceback
from typing import NoReturn

from memwatch.agent.process_tree import adopt_orphans, kill_family
from memwatch.agent.steps import worker_main
from memwatch.channel import Channel
from memwatch.frameworks import registry
from memwatch.module_command import module_command
from memwatch.probes.process import family


class _Forked:
    """The part of `subprocess.Popen` that the launcher needs, for a fork."""

    def __init__(self, folder: str, address: str, channel: Channel) -> None:
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                channel.close()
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

    def run(self, address: str, modules: list[str]) -> NoReturn:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            self._channel = Channel.connect(address)
            self._preload(modules)
            while True:
                action, arguments = self._channel.receive()
                self._channel.send(getattr(self, action)(*arguments))
        self._clean_up()

    def _preload(self, modules: list[str]) -> None:
        # The import takes seconds, in which memwatch may be killed.
        watcher = threading.Thread(target=self._await_first_request, daemon=True)
        watcher.start()
        gc.disable()  # collections find little here, and take a tenth of the import's time
        try:
            for module in modules:
                importlib.import_module(module)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        gc.freeze()
        gc.enable()
        self._channel.send("ready")
        watcher.join()
        # On other systems, the libraries that a framework loads do not survive a fork.
        self._can_fork = (
            sys.platform == "linux"
            and threading.active_count() == 1
            and all(framework.is_fork_safe() for framework in registry.active())
        )

    def start(
        self, folder: str, address: str, spawn_with: dict[str, str] | None
    ) -> tuple[int, bool]:
        worker: _Forked | subprocess.Popen[bytes]
        if self._can_fork and spawn_with is None:
            worker = _Forked(folder, address, self._channel)
        else:
            worker = subprocess.Popen(
                [*module_command(worker_main.__name__), folder, address],
                env=os.environ | (spawn_with or {}),
                start_new_session=True,
            )
        self._workers[worker.pid] = worker
        return worker.pid, isinstance(worker, _Forked)

    def exit_code(self, pid: int) -> int | None:
        return self._workers[pid].poll()

    def end(self, pid: int) -> None:
        kill_family(pid)
        self._workers.pop(pid).wait()

    def _await_first_request(self) -> None:
        try:
            self._channel.has_message(None)
        except ConnectionError:
            self._clean_up()

    def _clean_up(self) -> NoReturn:
        for pid in list(self._workers):
            self.end(pid)
        for orphan in family(os.getpid())[1:]:
            kill_family(orphan.pid)
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)  # TensorFlow takes a second to shut down, and nothing here needs it to


if __name__ == "__main__":
    adopt_orphans()
    _Launcher(sys.argv[1]).run(sys.argv[2], sys.argv[3:])
