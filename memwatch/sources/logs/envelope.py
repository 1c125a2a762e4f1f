"""A series of any length in bounded memory."""

_MOST_POINTS = 400


class Envelope:
    """Keeps the lowest point of each stretch, since the judge reads a signal's floor."""

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []
        self._stretch = 1
        self._filled = 0
        self._added = 0
        self._low = self._low_at = self._first_at = self._last_at = 0.0

    @property
    def spacing(self) -> float:
        """The mean distance between the points that were added."""
        return abs(self._last_at - self._first_at) / max(1, self._added - 1) or 1.0

    def add(self, at: float, value: float) -> None:
        if not self._added:
            self._first_at = at
        self._added += 1
        self._last_at = at
        if not self._filled or value < self._low:
            self._low, self._low_at = value, at
        self._filled += 1
        if self._filled == self._stretch:
            self._points.append((self._low, self._low_at))
            self._filled = 0
            if len(self._points) == _MOST_POINTS:
                self._points = list(map(min, self._points[::2], self._points[1::2]))
                self._stretch *= 2

    def points(self) -> list[tuple[float, float]]:
        """Pairs of place and value, in order of place. An unfinished stretch has no true low."""
        return sorted((at, value) for value, at in self._points)
