"""When a loop's next sample is due. Steps, soaks and jobs all use this schedule."""

import random

_FINEST_SHARE = 0.035
"""Each gap as a share of the loop so far: about 20 samples each time the loop doubles."""
_COARSEST_SHARE = 0.25
"""However much a sample costs, no more of the loop than this goes unseen."""
_JITTER = (0.7, 1.3)
"""The gaps are uneven, so that no cycle in the loop can keep in time with the samples."""
LONGEST_GAP_SECONDS = 30.0


class Schedule:
    """The gaps grow with the loop. They are longer while samples would cost too much time."""

    def __init__(self, cost_share: float, longest_gap: float = LONGEST_GAP_SECONDS) -> None:
        """`cost_share` is the share of the time that samples should take at most."""
        self._cost_share, self._longest_gap = cost_share, longest_gap
        self._random = random.Random(0)

    def next_gap(self, iterations: int, seconds: float, cost: float) -> tuple[int, float]:
        """The next sample is due after this many iterations or seconds, whichever comes first.

        The arguments are the length of the loop so far, and the seconds that a sample takes.
        """
        affordable = cost / self._cost_share
        share = min(_COARSEST_SHARE, max(_FINEST_SHARE, affordable / max(seconds, 1e-6)))
        jitter = self._random.uniform(*_JITTER)
        # The count usually decides. The time is for a loop that has slowed down.
        gap = min(self._longest_gap, max(2 * share * seconds, affordable))
        return max(1, round(iterations * share * jitter)), gap * jitter
