"""The names by which a baseline knows a cause. They survive moved lines and another checkout."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from memwatch.explain.causes import Cause
from memwatch.explain.evidence import HolderEvidence
from memwatch.explain.user_code import Line
from memwatch.model import Site

_LARGE_LINE = 0.6
_LEAST_PART = 0.1
"""A smaller part does not lend its fingerprint, or a new leak could pass under an old one."""


def path_digest(expression: str) -> str:
    return _digest(re.sub(r"\[[^]]*\d[^]]*\]", "[]", expression))


def of_site(label: str | None, site: Site | None) -> str:
    identity = [os.path.basename(site.file), site.function] if site else []
    if site and not label:
        identity.append("".join(site.source.partition("#")[0].split()))
    return f"{label or 'unheld'}:{_digest(*identity)}"


def of_cause(cause: Cause, sites: Mapping[Line, Site]) -> str:
    label = cause.entry.name if cause.entry else None
    if cause.held:
        return f"{label or 'held'}:{cause.held.digest}"
    line = _installed_line(cause) or next((line for line, _ in cause.lines.most_common(1)), None)
    return of_site(label, sites[line] if line else None)


def former(cause: Cause, sites: Mapping[Line, Site], rivals: list[HolderEvidence]) -> set[str]:
    """What it is called where less was known, as in an older release or a run without trials.

    It may then have been one of its parts, had no holder, or had one of the `rivals`.
    """
    parts = [part for part in _parts(cause) if part.rate >= _LEAST_PART * cause.rate]
    labels = {None, *(part.entry.name for part in parts if part.entry)}
    holders = [*rivals, *(part.held for part in parts if part.held)]
    lines = [line for line, rate in cause.lines.items() if rate >= _LEAST_PART * cause.rate]
    return {
        *(of_cause(Cause(part.allocations, None, part.entry), sites) for part in parts),
        *(f"{label or 'held'}:{held.digest}" for label in labels for held in holders),
        *(of_site(None, sites[line]) for line in lines),
    }


def _parts(cause: Cause) -> Iterator[Cause]:
    yield cause
    for part in cause.parts:
        yield from _parts(part)


def _installed_line(cause: Cause) -> Line | None:
    """The line in a distribution on PYTHONPATH that baselines know this leak by, if any."""
    if not any(allocation.installed_line for allocation in cause.allocations):
        return None
    rates: dict[Line, float] = defaultdict(float)
    for allocation in cause.allocations:
        if line := allocation.installed_line or allocation.line:
            rates[line] += allocation.bytes_per_iteration
    # The first of the large lines, since which of two equal ones is larger varies by run.
    return min(line for line in rates if rates[line] >= _LARGE_LINE * max(rates.values()))


def _digest(*identity: str) -> str:
    return hashlib.sha256("\n".join(identity).encode(errors="replace")).hexdigest()[:10]
