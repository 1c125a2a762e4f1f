"""Positions that run on where a count of epochs or an elapsed time starts again."""

import math

_MOST_RESTARTS = 10_000


class Progress:
    """Follows one series, and adds the position of each new start to `restarts`."""

    def __init__(self, restarts: list[float], *, is_count: bool, numbers_rows: bool) -> None:
        self._restarts, self._numbers_rows = restarts, numbers_rows
        # A job resumes from its last saved epoch, but its elapsed time starts from nothing.
        self._kept_share = 1.0 if is_count else 0.5
        self._last = -math.inf
        self._offset = 0.0
        self._step = 1.0
        self._rows = 0

    def position(self, reading: float) -> float:
        self._rows += 1
        if reading > self._last:
            self._step = reading - self._last if self._rows > 1 else 1.0
        elif reading < self._kept_share * self._last and self._last > 0:
            self._offset += self._last + self._step - reading
            if len(self._restarts) < _MOST_RESTARTS:
                self._restarts.append(self._rows if self._numbers_rows else self._offset + reading)
        self._last = reading
        return self._rows if self._numbers_rows else self._offset + reading
