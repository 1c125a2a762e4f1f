"""TensorFlow.NET's log of tensors, handles and resources. It has no sizes."""

import re
from collections.abc import Hashable, Iterable

from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.records import records
from memwatch.sources.logs.text_blocks import Block

RECORD = re.compile(
    r"(New|Take|Delete|Created|Deleted) (Tensor|EagerTensorHandle|Resource) "
    r"0x([0-9a-fA-F]{16})\b([^\n]*)"
)
_RESOLVED = re.compile(r"Resolving 0x([0-9a-fA-F]{16})")
_DIGITS = re.compile(r"\d+")


def read_tensorflow_net_log(blocks: Iterable[Block]) -> Ledger:
    ledger = Ledger()
    for line, match in records(RECORD, blocks):
        verb, kind, address, rest = match.groups()
        key = kind, int(address, 16)  # a tensor and a handle may take turns at one address
        if verb.startswith("Delete"):
            ledger.release(key, line)
        elif verb == "Take":
            if resolved := _RESOLVED.search(rest):
                ledger.allocate(key, "EagerTensorHandle, taken from an op", 0, line)
                tensor = "Tensor", int(resolved[1], 16)
                ledger.allocate(tensor, "Tensor, resolved from a taken handle", 0, line)
            else:
                ledger.oddities.add("unreadable", line)
        elif kind == "Tensor":
            ledger.allocate(key, f"Tensor, {rest.partition('Data:')[0].strip()[:40]}", 0, line)
        elif kind == "Resource":
            ledger.allocate(key, f"Resource {_DIGITS.sub('N', rest.strip()[:100])}", 0, line)
        else:
            ledger.allocate(key, "EagerTensorHandle, made from a tensor", 0, line)
    return ledger


def name_group(group: Hashable) -> tuple[str, bool]:
    return str(group), False
