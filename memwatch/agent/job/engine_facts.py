"""What a process's engine and launcher know about it, as events and as parts of each sample."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from memwatch.agent.job.engine_logs import EngineLogs
from memwatch.engines import registry as engines
from memwatch.engines.protocol import ObjectStore
from memwatch.engines.ranks import read_rank
from memwatch.frameworks.objects import engine_describers
from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.hook_registry import Hooks
from memwatch.model import Sample
from memwatch.model.events import Event, Identified
from memwatch.model.processes import Identity


class EngineFacts:
    def __init__(self, send: Callable[[Event], None], hooks: Hooks, limit: float) -> None:
        self._send, self._hooks, self._limit = send, hooks, limit
        self._store: ObjectStore | None = None
        self._logs: EngineLogs | None = EngineLogs()
        self.forget()

    def forget(self) -> None:
        """A forked child is another process."""
        self._told: tuple[Identity, str | None] | None = None
        self._rank: Identity | None = None

    def identify(self, identity: Identity, role: str | None) -> None:
        if (identity, role) != self._told:
            self._told, self._limit = (identity, role), min(self._limit, identity.limit or 1e30)
            self._send(Identified(identity, role))

    def add_store(self, store: ObjectStore) -> None:
        self._store, describer = store, _Handles(store)
        engine_describers.append(describer)
        self._hooks.add("ObjectRef", lambda: engine_describers.remove(describer))

    def amend(self, sample: Sample) -> Sample:
        rank = read_rank(os.environ)  # a script may set the variables itself
        if rank and rank != self._rank:
            self._rank = rank
            self._send(Identified(rank))
        if store := self._store:
            sample = replace(sample, object_store=store.read(), object_store_size=store.size)
        return self._without_logs(sample)

    def _without_logs(self, sample: Sample) -> Sample:
        if not (self._logs and (logs := engines.logs())):
            return sample
        whole, small = self._logs.read(logs)
        engines.hidden_logs.clear()
        if self._logs.still_to_fill > self._limit - sample.rss:
            self._logs = None  # they will not fit, so they are judged as any other cap is
            return sample
        engines.hidden_logs.update(map(id, logs))
        python = sample.python_heap and sample.python_heap - small
        return replace(sample, heap=sample.heap - whole, python_heap=python, engine_logs=whole)


class _Handles(ObjectDescriber):
    """The heap is read in a copy of the process, which cannot ask Ray for an object's own size."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store

    def is_tensor_type(self, kind: type) -> bool:
        return kind is self._store.handle_type

    def describe_tensor(self, value: object) -> tuple[str, int] | None:
        is_handle = self.is_tensor_type(type(value))
        return (type(value).__name__, self._store.bytes_per_handle) if is_handle else None

    def tensor_bytes(self, value: object) -> int:
        return self._store.bytes_per_handle
