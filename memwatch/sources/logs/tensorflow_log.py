"""TensorFlow's `__LOG_MEMORY__` lines, as its log_memory.proto defines them."""

import re
from collections.abc import Hashable, Iterable
from typing import cast

from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.text_blocks import Block

VARIABLES = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "log_memory=2"}
"""What makes TensorFlow write them, to standard error."""

RECORD = re.compile(r"__LOG_MEMORY__ MemoryLog(\w+) \{([^\n]*)")
_ID_FIRST = re.compile(r'allocation_id: (\d{1,20}) +allocator_name: "([^"]*)"')
_TENSOR = re.compile(
    r'kernel_name: "([^"]*)"[^{]*+\{(.*?)allocation_description \{ *+'
    r'(?:requested_bytes: (\d{1,20}))?[^"]*+"([^"]*)" ++allocation_id: (\d{1,20})'
)
_RAW = re.compile(r'operation: "([^"]*)" +num_bytes: (\d{1,20})')
_DTYPE = re.compile(r"dtype: DT_(\w+)")
_DIMENSION = re.compile(r"dim \{ *(?:size: (-?\d+))?")

_ALLOCATION = "__LOG_MEMORY__ MemoryLogTensorAllocation {"
_DEALLOCATION = "__LOG_MEMORY__ MemoryLogTensorDeallocation {"

_MOST_KINDS = 10_000
_WIDEST_GAP = 1_000
_LONGEST_RECORD = 4_000
_PROOF = 3

_Key = tuple[str, int]
# The kernel (None if unlogged), the allocator, and the tensor's fields (None for raw bytes).
_Group = tuple[str | None, str, str | None]


def read_tensorflow_log(blocks: Iterable[Block]) -> Ledger:
    reader = _Reader()
    for block in blocks:
        reader.read_block(block)
    return reader.ledger


def name_group(group: Hashable) -> tuple[str, bool]:
    kernel, allocator, fields = cast(_Group, group)
    if kernel is None:
        return f"outputs of eager ops, which have no allocation line, on {allocator}", False
    if fields is None:
        return f"{kernel}, raw bytes on {allocator}", True
    dtype = found[1].lower() if (found := _DTYPE.search(fields)) else "unknown"
    dtype = {"float": "float32", "double": "float64", "half": "float16"}.get(dtype, dtype)
    shape = ", ".join(size or "0" for size in _DIMENSION.findall(fields))
    return f"{kernel}, {dtype} [{shape}] on {allocator}", True


class _Reader:
    """Eager ops log no allocation for their outputs, but an allocator's ids count up.

    So an id that the log skips is an allocation too. That is relied on only once the log has
    shown it, by releasing some ids that it had skipped.
    """

    def __init__(self) -> None:
        self.ledger = Ledger()
        self._highest: dict[str, int] = {}
        self._unlogged_releases = 0
        self._kinds: dict[tuple[str, str, str], tuple[_Group, int]] = {}

    def read_block(self, block: Block) -> None:
        """The two commonest lines are cut at their quotes, in half the time of the patterns."""
        live, release, kinds = self.ledger.live, self.ledger.release, self._kinds
        for line, text in enumerate(block.text.split("\n"), block.first_line):
            parts = text.split('"')
            if len(parts) == 3 and parts[2] == " }" and _DEALLOCATION in parts[0]:
                number = parts[0].rpartition("allocation_id: ")[2].removesuffix(" allocator_name: ")
                if (
                    number.isdecimal()
                    and len(number) <= 20
                    and (key := (parts[1], int(number))) in live
                ):
                    release(key, line)
                    continue
            elif len(parts) == 5 and parts[4].endswith("} } }") and _ALLOCATION in parts[0]:
                number = parts[4].removeprefix(" allocation_id: ").partition(" ")[0]
                kind = kinds.get((parts[1], parts[2], parts[3])) or self._new_kind(text, parts)
                if kind and number.isdecimal() and len(number) <= 20:
                    self._allocate((parts[3], int(number)), kind[0], kind[1], line)
                    continue
            if match := RECORD.search(text):
                self._read(match[1], match[2], line)

    def _new_kind(self, text: str, parts: list[str]) -> tuple[_Group, int] | None:
        if len(text) > _LONGEST_RECORD or not (found := _TENSOR.search(text)):
            return None
        if len(self._kinds) >= _MOST_KINDS:
            self._kinds.clear()
        kernel, fields, size, allocator, _ = found.groups()
        kind = self._kinds[parts[1], parts[2], parts[3]] = (
            (kernel, allocator, fields),
            int(size or 0),
        )
        return kind

    def _read(self, kind: str, body: str, line: int) -> None:
        if len(body) > _LONGEST_RECORD or body.count("}") <= body.count("{"):
            self.ledger.oddities.add("unreadable", line)
        elif kind.endswith("Deallocation"):
            # A deferred release is logged again when it happens.
            if (found := _ID_FIRST.search(body)) and "deferred: true" not in body:
                self._release((found[2], int(found[1])), line)
        elif kind == "RawAllocation":
            if (found := _ID_FIRST.search(body)) and (raw := _RAW.search(body)):
                self._allocate(
                    (found[2], int(found[1])), (raw[1], found[2], None), int(raw[2]), line
                )
        elif found := _TENSOR.search(body):  # scalars and empty tensors have no id
            kernel, fields, size, allocator, number = found.groups()
            key = allocator, int(number)
            if kind == "TensorAllocation":
                self._allocate(key, (kernel, allocator, fields), int(size or 0), line)
            elif (entry := self.ledger.live.get(key)) and cast(_Group, entry[0])[0] == "Unknown":
                self.ledger.describe(key, (kernel, allocator, fields), entry[1], entry[2])

    def _allocate(self, key: _Key, group: _Group, size: int, line: int) -> None:
        if self._highest.get(key[0]) == key[1] - 1:  # the next id, as nearly always
            self._highest[key[0]] = key[1]
            self.ledger.allocate(key, group, size, line)
            return
        self._fill_gap(key, key[1], line)
        entry = self.ledger.live.get(key)
        if entry and cast(_Group, entry[0])[0] is None:  # threads log out of order
            self.ledger.describe(key, group, size, line)
        else:
            self.ledger.allocate(key, group, size, line)

    def _release(self, key: _Key, line: int) -> None:
        if key not in self.ledger.live:
            self._fill_gap(key, key[1] + 1, line)
            if key not in self.ledger.live and self._is_plausible(key):
                self._unlogged_releases += 1
        self.ledger.release(key, line)

    def _is_plausible(self, key: _Key) -> bool:
        return abs(key[1] - self._highest.get(key[0], 0)) <= _WIDEST_GAP

    def _fill_gap(self, key: _Key, end: int, line: int) -> None:
        allocator, number = key
        highest = self._highest.get(allocator, number - 1)
        if number > highest:
            self._highest[allocator] = number
            if self._unlogged_releases >= _PROOF and number - highest <= _WIDEST_GAP:
                for skipped in range(highest + 1, end):
                    self.ledger.allocate((allocator, skipped), (None, allocator, None), 0, line)
