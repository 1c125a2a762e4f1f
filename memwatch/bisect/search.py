"""Measuring versions until a boundary is found, and has been seen twice."""

from collections.abc import Callable, Sequence
from typing import Protocol

from memwatch.bisect.bracket import Bracket, find_bracket
from memwatch.bisect.measuring import Measurement, Request
from memwatch.bisect.reference import Reference, leaks_in, rate_of
from memwatch.model import SIGNALS, Result, SignalName
from memwatch.model.bisect import BisectStep, Outcome

_CONFIRMING_RUNS = 2


class Observer(Protocol):
    def busy_with(self, activity: str) -> None: ...
    def resumed(self, runs: int) -> None: ...
    def measuring(self, request: Request, steps_left: int | None) -> None: ...
    def measured(self, step: BisectStep, signal: SignalName, *, compared: bool) -> None: ...


class Search:
    def __init__(self, measure: Callable[[Request], Measurement], observer: Observer) -> None:
        self._measure, self._observer = measure, observer
        self._runs: dict[str, list[Measurement]] = {}
        self._reference: Reference | None = None
        self._bad_end = ""
        self._good_end: str | None = None
        self._short_runs_hold = True
        self._steps_left: int | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._reasons: dict[str, str] = {}

    @property
    def signal(self) -> SignalName:
        return self._reference.signal if self._reference else "heap"

    @property
    def tried(self) -> list[str]:
        return list(self._outcomes)

    def survey(self, version: str) -> Result | None:
        """The result of a full run, without comparing it. None if the version is skipped."""
        if not self._full_runs(version):
            self._run_until_clear(version, None)
        self._announce(version)
        return None if self._outcomes[version] == "skipped" else self.best_run(version).result

    def look_for(self, bad_end: str, good_end: str | None = None) -> None:
        """From here on, "bad" means the leak that one surveyed version has and the other lacks."""
        bad = self.best_run(bad_end).result
        good = self.best_run(good_end).result if good_end else None
        assert bad
        self._reference = Reference(bad, rate_of(good, bad.signal) if good else 0.0)
        self._bad_end, self._good_end = bad_end, good_end
        for version in self.tried:
            self._decide(version)

    def outcome(self, version: str) -> Outcome:
        if version not in self._outcomes:
            assert self._reference
            short = self._reference.calls_needed() if self._short_runs_hold else None
            self._run_until_clear(version, short)
            self._announce(version)
        return self._outcomes[version]

    def boundary(self, path: Sequence[str], *, explain: bool = False) -> Bracket | None:
        """Where the leak ends along `path`. None if its first version did not leak again."""
        while bracket := find_bracket(path, self._outcomes):
            self._steps_left = bracket.steps_left(self._outcomes) + _CONFIRMING_RUNS
            if version := bracket.next_version(self._outcomes):
                self.outcome(version)
                continue
            if bracket.good is None:
                # Short runs alone do not show that every version is bad.
                if self._full_runs(bracket.bad) or self._confirm(bracket.bad, "bad", False):
                    break
                continue
            if self._confirm(bracket.bad, "bad", explain):
                self._steps_left = 1
                if self._confirm(bracket.good, "good", False):
                    break
        self._steps_left = None
        return bracket

    def explained(self, version: str) -> Result | None:
        if not any(run.request.explain for run in self._runs[version]):
            self._run(Request(version, explain=True))
        return next(run.result for run in self._runs[version] if run.request.explain)

    def best_run(self, version: str) -> Measurement:
        """The run that says most about a version."""
        return max(
            reversed(self._runs[version]),
            key=lambda run: (self._is_clear(run), run.request.explain, not run.request.calls),
        )

    def step(self, version: str) -> BisectStep:
        run, outcome = self.best_run(version), self._outcomes[version]
        result = run.result
        rate = limit = None
        if result and outcome != "skipped":
            signal = self.signal if self._reference else result.signal
            rate = rate_of(result, signal)
            if SIGNALS[signal].is_memory and result.verdict != "leak" and not result.growth:
                limit = result.detection_limit
        return BisectStep(
            version=version,
            outcome=outcome,
            verdict=result.verdict if result else None,
            rate=rate,
            detection_limit=limit,
            iterations=[run.result.iterations for run in self._runs[version] if run.result],
            reason=self._reasons[version],
            changed=run.changed,
        )

    def _confirm(self, version: str, expected: Outcome, explain: bool) -> bool:
        """A second run, at full length: in a short one, a filling cache looks like a leak."""
        clear = [run for run in self._counted_runs(version) if self._is_clear(run)]
        explained = any(run.request.explain for run in self._runs[version])
        if len(clear) >= 2 and self._full_runs(version) and (explained or not explain):
            return True
        self._run_until_clear(version, None, explain and not explained)
        self._announce(version)
        return self._outcomes[version] == expected

    def _run_until_clear(
        self, version: str, calls: int | None, explain: bool = False
    ) -> Measurement:
        requests = [Request(version, calls)] if calls else []
        requests += [Request(version, None, explain, factor) for factor in (1, 2)]
        for request in requests:
            run = self._run(request)
            if run.failure or self._is_clear(run):
                break
        return run

    def _run(self, request: Request) -> Measurement:
        self._observer.measuring(request, self._steps_left)
        run = self._measure(request)
        self._runs.setdefault(request.version, []).append(run)
        return run

    def _announce(self, version: str) -> None:
        clear = [run for run in self._counted_runs(version) if self._is_clear(run)]
        if clear and clear[0].request.calls and len({self._compare(run) for run in clear}) > 1:
            self._short_runs_hold = False
            for other in self.tried:
                self._decide(other)
        self._decide(version)
        result = self.best_run(version).result
        signal = result.signal if result and not self._reference else self.signal
        self._observer.measured(self.step(version), signal, compared=bool(self._reference))

    def _decide(self, version: str) -> None:
        runs = self._counted_runs(version)
        if not runs:
            del self._outcomes[version]
            return
        seen = {self._compare(run) for run in runs if self._is_clear(run)}
        last = runs[-1]
        reason = last.failure
        if not reason and last.result and not self._is_clear(last):
            reason = f"inconclusive: {last.result.summary}"
        elif len(seen) > 1:
            reason = "it leaked in one run and not in another"
        self._reasons[version] = reason
        self._outcomes[version] = "skipped" if reason else seen.pop()

    def _compare(self, run: Measurement) -> Outcome:
        result, reference = run.result, self._reference
        assert result
        if not reference:
            return "bad" if result.verdict == "leak" else "good"
        position = reference.compare(result)
        if position != "mixed":
            return "bad" if position == "bad" else "good"
        # Explanations are slow, so they are asked for only where the rate leaves a doubt.
        at_bad_end = leaks_in(self.explained(self._bad_end))
        if len(at_bad_end) > 1 and SIGNALS[reference.signal].is_memory:
            explained = self.explained(run.request.version)
            if explained and leaks_in(explained):
                at_good_end = leaks_in(self.explained(self._good_end)) if self._good_end else []
                return "bad" if reference.is_among(explained, at_bad_end, at_good_end) else "good"
        return "bad" if reference.is_nearer_the_bad_end(result) else "good"

    def _is_clear(self, run: Measurement) -> bool:
        if run.failure or not run.result or run.result.verdict == "inconclusive":
            return False
        return not self._reference or self._reference.compare(run.result) != "unclear"

    def _full_runs(self, version: str) -> list[Measurement]:
        return [run for run in self._runs.get(version, ()) if not run.request.calls]

    def _counted_runs(self, version: str) -> list[Measurement]:
        return list(self._runs[version]) if self._short_runs_hold else self._full_runs(version)
