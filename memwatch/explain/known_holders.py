"""Containers in libraries that keep what the user's code makes, until it tells them not to."""

import sys
from collections.abc import Iterator, Sequence

from memwatch.engines import registry as engines
from memwatch.explain import containers
from memwatch.explain.evidence import Contents
from memwatch.explain.user_code import namespace

FIGURE_FILES = "/matplotlib/"
_FIGURES_MODULE = "matplotlib._pylab_helpers"
_OWNERS = {"prometheus_client.metrics": "MetricLabels", "torchmetrics.metric": "MetricStates"}
"""The catalogue's entry for a container that an object of a class from this module has."""


def known_roots() -> Iterator[tuple[str, object]]:
    """They are walked with the user's own objects, which spares a search of every library."""
    if (figures := _open_figures()) is not None:
        yield f"{_FIGURES_MODULE}.Gcf.figs", figures
    yield from engines.roots()


def known_leak(owners: Sequence[object]) -> tuple[str, str] | None:
    """The entry and the library. `owners` are the last objects on the path to a container."""
    classes = (members for owner in owners for members in containers.class_dicts(type(owner)))
    modules = (name for members in classes if type(name := members.get("__module__")) is str)
    return next(((_OWNERS[m], m.partition(".")[0]) for m in modules if m in _OWNERS), None)


def recognise(holder: object, gained: Sequence[object]) -> Contents | None:
    if holder is _open_figures():
        return "open figures"
    # IPython binds each output to `_7` as well as to `Out[7]`, so either may be the holder.
    shell = _class_member("IPython.core.interactiveshell", "InteractiveShell", "_instance")
    names = containers.attributes(shell).get("user_ns") or containers.attributes(shell).get(
        "_user_ns"
    )
    outputs = names.get("_oh") if type(names) is dict else None
    if type(outputs) is not dict:
        return None
    kept = set(map(id, outputs.values()))
    is_history = holder is outputs or (holder is names and not kept.isdisjoint(map(id, gained)))
    return "cell outputs" if is_history else None


def _open_figures() -> object | None:
    return _class_member(_FIGURES_MODULE, "Gcf", "figs")


def _class_member(module: str, name: str, member: str) -> object | None:
    kind = namespace(sys.modules[module]).get(name) if sys.modules.get(module) else None
    return containers.class_dicts(kind)[0].get(member) if isinstance(kind, type) else None
