"""Descriptors or mappings that come with a known leak, and so are no leak of their own."""

from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.explain.catalogue import Catalogue
from memwatch.explain.leaks import Held, fingerprint
from memwatch.model import Leak, SignalName


def joined(
    on_heap: list[Leak], others: dict[SignalName, Leak], held: Sequence[Held], catalogue: Catalogue
) -> tuple[list[Leak], list[Leak]]:
    """The leaks on the heap and the other leaks, with each known leak among them only once."""
    on_heap, rest = list(on_heap), list[Leak]()
    for signal, other in others.items():
        for index, leak in enumerate(on_heap):
            if _comes_with(signal, leak.known.name if leak.known else None, catalogue):
                grows, sites = [*leak.grows, *other.grows], leak.sites or other.sites
                on_heap[index] = replace(leak, grows=grows, sites=sites)
                break
        else:
            known = _by_its_holder(signal, other, held, catalogue)
            (on_heap if known else rest).append(known or other)
    return on_heap, rest


def _by_its_holder(
    signal: SignalName, leak: Leak, held: Sequence[Held], catalogue: Catalogue
) -> Leak | None:
    for found in held:
        if (entry := catalogue.named(found.growing.known_leak)) and signal in entry.signals:
            return replace(
                leak,
                fingerprint=fingerprint(entry.name, found.holder, leak.sites),
                grows=[*found.growing.grows, *leak.grows],
                holder=found.holder,
                known=entry.known,
                advice=entry.workaround,
            )
    return None


def _comes_with(signal: SignalName, name: str | None, catalogue: Catalogue) -> bool:
    entry = catalogue.named(name)
    return entry is not None and signal in entry.signals
