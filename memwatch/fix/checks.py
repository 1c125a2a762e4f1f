"""The checks that a patch has to pass: growth, behaviour, the source and the user's command."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection
from typing import NamedTuple

from memwatch.fix import behaviour, growth
from memwatch.fix.behaviour import Behaviour
from memwatch.fix.bench import Bench, Failed
from memwatch.fix.patches import Contents
from memwatch.model import SIGNALS, Result
from memwatch.model.fix import Check
from memwatch.reports.fix_wording import and_list, growth_left
from memwatch.units import counted

_FEWEST_COMPARED, _MOST_COMPARED = 30, 2000
_COMPARING_SHARE = 0.1
"""To compare behaviour, a step is called for this share of the first measurement's time."""
_LONGEST_COMMAND = 3600.0

Progress = Callable[[str], contextlib.AbstractContextManager[object]]


class Proposal(NamedTuple):
    descriptions: list[str]
    changed: Contents
    proofs: Callable[[Behaviour, Behaviour], list[Check]]
    """What the source shows, given what the original and the patched program did."""
    exempt: Collection[str]
    """The variables that it is meant to change."""
    limit: int = 0
    """The items that a container takes before the growth stops."""


@dataclasses.dataclass
class Checker:
    bench: Bench
    result: Result
    seconds: float
    """How long the result took."""
    progress: Progress
    command: str | None
    originals: list[Behaviour]
    _calls: int = 0
    _unstable: list[str] = dataclasses.field(default_factory=list)

    def check(self, proposal: Proposal) -> tuple[float | None, list[Check]]:
        """The rate with the patch, and the checks up to the first that fails."""
        with self.progress(f"measuring the patch: {and_list(proposal.descriptions)}"):
            try:
                rate, seen, check = self._measure(proposal)
            except Failed as error:
                return None, [Check("growth", False, f"the patched program failed: {error}")]
        checks = [check]
        if check.passed:
            with self.progress("comparing its behaviour with the original's"):
                seen, check = self._compare(proposal, seen)
            checks += [check, *(proposal.proofs(self.originals[0], seen) if check.passed else ())]
        if self.command and all(check.passed for check in checks):
            with self.progress(f"running {self.command}"):
                checks.append(self._run_command(proposal.changed, self.command))
        return rate, checks

    def not_checked(self) -> list[str]:
        found = [] if self.command else ["your tests; --check COMMAND runs them on the patch"]
        if self._unstable:
            found.append(
                f"what differs between the original's runs: some {and_list(self._unstable)}"
            )
        for name in self.bench.project.too_large[:1]:
            found.append(f"writes to data that was linked because of its size, such as {name}")
        return [*found, "code outside the project that uses the same objects"]

    def _measure(self, proposal: Proposal) -> tuple[float, Behaviour | None, Check]:
        before = self.result
        calls = max(before.iterations, 4 * proposal.limit)  # a limit shows once it is reached
        run, seen = self.bench.measure(proposal.changed, calls=calls)
        after = run.results[0]
        if after.failure:
            raise Failed(after.failure.cause.removesuffix("; fix that and run again"))
        rates = {
            signal: (growth.rate_of(before, signal), growth.rate_left(before, after, signal))
            for signal in growth.leaking_signals(before)
        }
        worst = max(rates, key=lambda signal: rates[signal][1] / (rates[signal][0] or 1))
        old, new = rates[worst]
        passed, detail = new < growth.MOST_LEFT * old, growth_left(old, new, worst, before.unit)
        added = [
            s for s in growth.leaking_signals(after) if not (s in rates or SIGNALS[s].is_memory)
        ]
        if after.verdict == "inconclusive" and not passed:
            detail = f"the patched program got no verdict: {after.summary}"
        elif after.verdict == "bounded" and after.caps:
            detail += f"; {after.summary}"
        elif after.verdict == "leak" and added:
            passed, detail = False, f"the patched program leaks {SIGNALS[added[0]].label}"
        return rates[before.signal][1], seen, Check("growth", passed, detail)

    def _compare(self, proposal: Proposal, seen: Behaviour | None) -> tuple[Behaviour, Check]:
        is_step, side = seen is None, "original"
        fitting = min(int(_COMPARING_SHARE * self.seconds / self.result.pace), _MOST_COMPARED)
        calls = min(max(_FEWEST_COMPARED, fitting), self.result.iterations)
        calls = max(calls, proposal.limit + proposal.limit // 4)  # so that items are dropped
        try:
            if is_step and calls > self._calls:
                self._calls, self.originals = calls, [self.bench.observe({}, calls)]
            side = "patched program"
            seen = seen or self.bench.observe(proposal.changed, self._calls)
            found = behaviour.compare(self.originals, seen, proposal.exempt)
            if found.difference and len(self.originals) == 1:  # it may differ from itself too
                side = "original"
                self.originals.append(self.bench.observe({}, self._calls))
                found = behaviour.compare(self.originals, seen, proposal.exempt)
        except Failed as error:
            return {}, Check("behaviour", False, f"the {side} failed: {error}")
        self._unstable = found.unstable
        same = f"the same {and_list(found.same)}" if found.same else "nothing to compare"
        length = counted(self._calls, "call") if is_step else "the whole script"
        return seen, Check(
            "behaviour", not found.difference, found.difference or f"{same} over {length}"
        )

    def _run_command(self, changed: Contents, command: str) -> Check:
        # The target's own time says nothing about that of a test suite.
        timeout = self.bench.options.timeout or _LONGEST_COMMAND
        bench = dataclasses.replace(self.bench, timeout=timeout)
        try:
            bench.check(changed, command)
        except Failed as error:
            try:
                bench.check({}, command)
            except Failed:
                return Check("command", False, f"`{command}` fails without the patch too: {error}")
            return Check("command", False, f"`{command}` fails with the patch: {error}")
        return Check("command", True, f"`{command}` passes")
