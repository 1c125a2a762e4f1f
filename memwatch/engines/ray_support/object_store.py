"""The objects that a process owns in Ray's object store."""

import os
import sys
from _thread import RLock
from typing import Any

from memwatch.engines.protocol import ObjectStore

_MOST_WEIGHED = 256
"""Of more references, only a part is weighed. It stays the same part from sample to sample."""


class OwnedObjects(ObjectStore):
    def __init__(self, worker_module: Any) -> None:
        self._worker, self._pid, self._lock = worker_module.global_worker, os.getpid(), RLock()
        self.handle_type = sys.modules["ray._raylet"].ObjectRef
        self.bytes_per_handle = 0
        self.size: int | None = None
        self._bytes: int | None = None
        self.users: list[None] = []
        """One item for a connected driver, or for each task that is running.

        At any other time Ray may be shutting down, and a call would then abort the process.
        """

    def release(self, *, for_good: bool = False) -> None:
        with self._lock:
            del self.users[-1:]
            self._bytes = None if for_good else self._bytes

    def read(self) -> int | None:
        if os.getpid() != self._pid:
            return None
        with self._lock:
            if self.users:
                self._weigh()
        return self._bytes

    def _weigh(self) -> None:
        core = self._worker.core_worker
        ids = core.get_all_reference_counts()
        step = 1 << (len(ids) // _MOST_WEIGHED).bit_length()
        chosen = [bytes.fromhex(each.decode()) for each in ids if hash(each) % step == 0]
        places = core.get_local_object_locations(list(map(self.handle_type, chosen))).values()
        # A small object is kept in its owner's heap, and is on no node.
        stored = [p["object_size"] or 0 for p in places if p["node_ids"] or p.get("did_spill")]
        self._bytes = sum(stored) * len(ids) // max(1, len(chosen))
        sizes = [place["object_size"] for place in places if place["object_size"]]
        self.bytes_per_handle = sum(sizes) // len(sizes) if sizes else self.bytes_per_handle
        if stored and self.size is None:
            self.size = int(sys.modules["ray"].cluster_resources().get("object_store_memory", 0))
