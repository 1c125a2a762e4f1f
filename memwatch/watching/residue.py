"""What explaining leaves behind in a job, in bytes and in time, so that it is not the job's."""

from msgspec.structs import replace

from memwatch.model import Result, Sample, SignalName

_SIGNALS: tuple[SignalName, ...] = ("heap", "python_heap", "mapped")


class Residue:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._bytes = dict.fromkeys(_SIGNALS, 0)

    def removed_from(self, sample: Sample) -> Sample:
        known = {s: value for s in _SIGNALS if (value := getattr(sample, s)) is not None}
        return replace(sample, **{s: value - self._bytes[s] for s, value in known.items()})

    def learn(self, leak: Result, before: Sample, after: Sample) -> Sample:
        """Whatever a window added beyond the leak's own pace is ours. Gives `after` without it."""
        iterations = after.iteration - before.iteration
        rates = {growth.signal: growth.per_iteration for growth in leak.growth}
        excess = {}
        for signal in _SIGNALS:
            if (old := getattr(before, signal)) is not None and (new := getattr(after, signal)):
                ours = max(0, round(new - old - rates.get(signal, 0) * iterations))
                self._bytes[signal] += ours
                excess[signal] = new - ours
        lost = max(0.0, after.seconds - before.seconds - iterations * leak.pace)
        self.seconds += lost
        return replace(after, seconds=after.seconds - lost, **excess)
