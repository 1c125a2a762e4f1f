"""The known leaks of TensorFlow and Keras, and matching a call stack against them."""

import functools
import re
from dataclasses import replace
from importlib import resources
from typing import Literal

import msgspec

from memwatch.explain.allocations import Allocation
from memwatch.model import KnownLeak

# Building a kernel for the eager cache, as opposed to running one.
_SHORTHANDS = {"{kernel}": r"KernelAndDevice\w+::Init|::Instantiate|::CreateItem|AddKernelToCache"}


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    title: str
    fault: Literal["tensorflow", "usage"]
    cause: str
    workaround: str
    reproduced_on: list[str]
    fingerprint: list[list[str]]
    """Alternatives. In each, every pattern must match some frame of the stack."""
    holder: str | None = None
    """The kind of object that keeps this leak, where one does."""
    reports: list[str] = []

    @property
    def known(self) -> KnownLeak:
        return KnownLeak(
            name=self.name, fault=self.fault, cause=self.cause, workaround=self.workaround
        )


@functools.cache
def entries() -> list[Entry]:
    """The more specific come first, and the first match wins."""
    text = resources.files(__package__).joinpath("catalogue.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Entry]])["leak"]


def match(allocation: Allocation) -> Entry | None:
    return _match(replace(allocation, bytes_per_iteration=0, blocks_per_iteration=0))


@functools.lru_cache(maxsize=4096)
def _match(allocation: Allocation) -> Entry | None:
    functions = allocation.functions or [""] * len(allocation.stack)
    python = [
        f"{file.replace(chr(92), '/')}:{function}"
        for (file, _), function in zip(allocation.stack, functions, strict=True)
    ]
    frames = "\n".join([*python, *allocation.native])
    for entry in entries():
        if any(
            all(re.search(_SHORTHANDS.get(part, part), frames) for part in option)
            for option in entry.fingerprint
        ):
            return entry
    return None
