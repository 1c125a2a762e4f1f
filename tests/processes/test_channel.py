import contextlib
import socket

import pytest

from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.channel import Channel
from memwatch.model.targets import Attribute
from memwatch.processes.interpreter import find_interpreter
from memwatch.processes.launcher import Launchers
from memwatch.processes.listener import Listener, private_folder
from memwatch.processes.worker import Limits, Worker


def test_a_call_in_a_worker_gets_its_keyword_arguments(project):
    file = project.write("work.py", "def step():\n    pass\n")
    launchers = Launchers(find_interpreter(None))
    with launchers, Worker(launchers.get(()), Limits(1 << 32)) as worker:
        worker.call(WorkerSession.load, target=Attribute("step", str(file), "step"))
        worker.call(WorkerSession.set_up)
        worker.call(WorkerSession.start, clear_session=False)
        assert worker.call(WorkerSession.advance, seconds=60, iterations=7) == 7


@pytest.mark.parametrize("knows_the_secret", [True, False])
def test_without_unix_sockets_only_a_caller_with_the_secret_is_accepted(
    monkeypatch, knows_the_secret
):
    monkeypatch.delattr(socket, "AF_UNIX")
    with private_folder() as folder, contextlib.closing(Listener(folder)) as listener:
        address = listener.address if knows_the_secret else listener.address[:-1] + "x"
        with contextlib.closing(Channel.connect(address)) as caller:
            caller.send("hello")
            accepted = listener.accept(10)
            assert (accepted and accepted.receive()) == ("hello" if knows_the_secret else None)
            if accepted:
                accepted.close()
