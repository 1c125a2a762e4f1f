"""The free memory of the NVIDIA cards that this process may use, from the driver."""

import os
import subprocess
from typing import NamedTuple

_QUERY = ("nvidia-smi", "--query-gpu=uuid,name,memory.free", "--format=csv,noheader,nounits")


class Card(NamedTuple):
    uuid: str
    model: str
    free: float | None


def visible_cards() -> list[Card]:
    """nvidia-smi lists every card, whatever CUDA_VISIBLE_DEVICES says."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return _all_cards()
    cards, visible = _all_cards() if chosen.strip() else [], []
    for word in map(str.strip, chosen.split(",")):
        if (card := _named(word, cards)) is None:
            break  # CUDA ignores everything from the first invalid entry on
        visible.append(card)
    return visible


def free_gpu_memory() -> float | None:
    """Of the visible card that has the least."""
    return min((card.free for card in visible_cards() if card.free is not None), default=None)


def _named(word: str, cards: list[Card]) -> Card | None:
    if word.startswith("MIG-"):
        return Card(word, "a part of a card", None) if cards else None
    if word.startswith("GPU-"):
        return next((card for card in cards if card.uuid.startswith(word)), None)
    if not (word.isdecimal() and int(word) < len(cards)):
        return None
    # nvidia-smi counts in the order of the bus. By default, CUDA puts the fastest card first.
    is_in_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if is_in_order or len({card.model for card in cards}) == 1:
        return cards[int(word)]
    return min(cards, key=lambda card: card.free or 0)


def _all_cards() -> list[Card]:
    try:
        done = subprocess.run(_QUERY, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = ([cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines())
    return [
        Card(row[0], row[1], int(row[-1]) << 20 if row[-1].isdecimal() else None)
        for row in rows
        if len(row) >= 3
    ]
