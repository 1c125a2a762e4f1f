"""A watched job as a source of events, from the agent in each of its processes."""

import contextlib
import selectors
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from memwatch.channel import Channel, decode_line, encode_line
from memwatch.model.events import (
    Event,
    ExplainRequest,
    Identified,
    ProcessStarted,
    Reaped,
    Relayed,
    Sampled,
    ShuttingDown,
)
from memwatch.processes.job import JobProcess
from memwatch.processes.listener import Listener
from memwatch.sources.tree import ProcessTree

Handle = Callable[[Event], ExplainRequest | None]

_POLL_SECONDS, _EXIT_SECONDS = 0.2, 0.05


@dataclass
class _Connection:
    channel: Channel
    process: int | None = None
    """It is known from the first event."""
    workers: dict[str, int | None] = field(default_factory=dict)
    """The numbers of the workers of a running cluster, if this is a driver's relay for them."""


def follow_agents(listener: Listener, job: JobProcess, tree: ProcessTree, handle: Handle) -> None:
    """Passes on the events of every process until the first one has ended."""
    with selectors.DefaultSelector() as selector:
        agents = _Agents(selector, listener, tree, handle)
        try:
            # A channel closes just before its process has ended, and nothing else would wake us.
            while job.runs_after(_EXIT_SECONDS if agents.have_all_left else 0):
                rest = 0 if agents.have_all_left or agents.have_unsent else tree.seconds_to_rest()
                agents.read(max(_POLL_SECONDS, rest))
                tree.tick()
            agents.read(0)
            tree.finish()
        finally:
            agents.close()


class _Agents:
    def __init__(
        self,
        selector: selectors.BaseSelector,
        listener: Listener,
        tree: ProcessTree,
        handle: Handle,
    ) -> None:
        self._selector, self._listener, self._tree, self._handle = selector, listener, tree, handle
        self._connections: dict[int, _Connection] = {}
        selector.register(listener.fileno(), selectors.EVENT_READ)

    @property
    def have_all_left(self) -> bool:
        return not self._connections

    @property
    def have_unsent(self) -> bool:
        return any(connection.channel.has_unsent for connection in self._connections.values())

    def read(self, timeout: float) -> None:
        """Older connections come first, so a worker has ended before its successor starts."""
        ready = {key.fd for key, _ in self._selector.select(timeout)}
        for descriptor, connection in list(self._connections.items()):
            if descriptor in ready:
                self._serve(connection)
            else:
                with contextlib.suppress(ConnectionError):  # the rest of a long request
                    connection.channel.flush(0)
        while self._listener.fileno() in ready and (channel := self._listener.accept(0)):
            connection = self._connections[channel.socket.fileno()] = _Connection(channel)
            self._selector.register(channel.socket, selectors.EVENT_READ)
            self._serve(connection)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.channel.close()

    def _serve(self, connection: _Connection) -> None:
        try:
            while connection.channel.has_message(0):
                try:
                    event = connection.channel.receive(Event)
                except ValueError:  # a KeyboardInterrupt in the job can tear a line
                    continue
                self._pass_on(connection, event)
        except ConnectionError:
            self._selector.unregister(connection.channel.socket)
            del self._connections[connection.channel.socket.fileno()]
            connection.channel.close()
            if connection.process is not None:
                self._tree.agent_left(connection.process)

    def _pass_on(self, connection: _Connection, event: Event) -> None:
        if isinstance(event, Relayed):
            self._from_worker(connection, event)
            return
        if connection.process is None:
            started = event if isinstance(event, ProcessStarted) else None
            connection.process = self._tree.agent_joined(started)
            if connection.process is None:
                raise ConnectionRefusedError
        if request := self._from_process(connection.process, event):
            _answer(connection, request)

    def _from_worker(self, connection: _Connection, relayed: Relayed) -> None:
        worker, numbers = relayed.worker, connection.workers
        if relayed.lines is None and (number := numbers.pop(worker, None)):
            self._tree.agent_left(number)
        for line in (relayed.lines or "").splitlines():
            event = decode_line(line, Event)
            if isinstance(event, ProcessStarted) and worker not in numbers:
                numbers[worker] = self._tree.worker_joined(event)
            elif (number := numbers.get(worker)) and (request := self._from_process(number, event)):
                _answer(connection, Relayed(worker, encode_line(request).decode()))

    def _from_process(self, number: int, event: Event) -> ExplainRequest | None:
        match event:
            case Reaped():
                self._tree.reaped(event)
            case Identified():
                self._tree.identify(number, event)
            case ShuttingDown():
                self._tree.shut_down(event.engine)
            case Sampled():
                room = self._tree.room_of(number, event)
                return self._handle(replace(event, room=room, process=number))
            case _ if not isinstance(event, ProcessStarted):
                return self._handle(replace(event, process=number))
        return None


def _answer(connection: _Connection, message: object) -> None:
    with contextlib.suppress(ConnectionError):  # its last events are still to be read
        connection.channel.send(message, 0)
