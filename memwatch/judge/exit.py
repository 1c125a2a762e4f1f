"""A process frees its memory as it exits, which would level the floor of any leak."""

from collections.abc import Sequence


def length_before_exit(sizes: Sequence[float], fall: float = 0.1) -> int:
    """How many of the sizes to judge: all, unless they close with a fall of that share."""
    closing = range(len(sizes))[-max(2, len(sizes) // 20) - 1 :]
    peak = max(closing, key=sizes.__getitem__, default=None)
    if peak is None or sizes[-1] > (1 - fall) * sizes[peak]:
        return len(sizes)
    return peak + 1
