"""The bytes and the time that tracing adds to a job. They are subtracted from its samples."""

from msgspec.structs import replace

from memwatch.model import Result, Sample, SignalName

_SIGNALS: tuple[SignalName, ...] = ("heap", "python_heap", "mapped")
_MOST_BYTES = 128 << 20
"""Tracing leaves less than this behind, so the rest of a larger rise is the job's."""


class TracingOverhead:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._bytes = dict.fromkeys(_SIGNALS, 0)

    def subtracted_from(self, sample: Sample) -> Sample:
        known = {s: value for s in _SIGNALS if (value := getattr(sample, s)) is not None}
        lowered = {signal: value - self._bytes[signal] for signal, value in known.items()}
        return replace(sample, seconds=round(sample.seconds - self.seconds, 4), **lowered)

    def update(self, leak: Result, iterations: int, before: Sample, after: Sample) -> None:
        """Whatever differs from the leak's own rate between two corrected samples is overhead."""
        rates = {growth.signal: growth.per_iteration for growth in leak.growth}
        for signal in _SIGNALS:
            if (old := getattr(before, signal)) is not None and (new := getattr(after, signal)):
                excess = round(new - old - rates.get(signal, 0) * iterations)
                self._bytes[signal] = min(_MOST_BYTES, max(0, self._bytes[signal] + excess))
        if iterations:
            self.seconds += max(0.0, after.seconds - before.seconds - iterations * leak.pace)
