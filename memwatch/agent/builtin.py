"""The scenarios that ship with memwatch."""

import functools
import importlib
import pkgutil

from memwatch.agent.scenario import Scenario, registered

BUILTIN_PACKAGE = "memwatch.scenarios"
SUITE_GROUPS = ("basic", "keras", "func")
"""The groups that `--all` runs."""


@functools.cache
def builtin_scenarios() -> dict[str, Scenario]:
    for module in pkgutil.iter_modules(importlib.import_module(BUILTIN_PACKAGE).__path__):
        importlib.import_module(f"{BUILTIN_PACKAGE}.{module.name}")
    ours = [
        entry for entry in registered if entry.set_up.__module__.startswith(f"{BUILTIN_PACKAGE}.")
    ]
    return {entry.listing.name: entry for entry in sorted(ours, key=_group_rank)}


def suite_names() -> list[str]:
    return [name for name in builtin_scenarios() if name.partition(".")[0] in SUITE_GROUPS]


def _group_rank(entry: Scenario) -> int:
    group = entry.listing.name.partition(".")[0]
    return SUITE_GROUPS.index(group) if group in SUITE_GROUPS else len(SUITE_GROUPS)
