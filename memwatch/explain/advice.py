"""What to try for each cause. It depends on who owns the container, and on what is in it."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.cells import format_place
from memwatch.explain.causes import Cause, refuted_holders, stopping_trial
from memwatch.explain.evidence import Contents, Evidence, HolderEvidence, Resource, Search
from memwatch.model import Leak, Package, SignalName, Site
from memwatch.units import format_size

_NOTABLE = 0.25
"""A remedy that stops a smaller share of the growth may still be reported as no help."""

_NOT_FOUND: dict[Search, str] = {
    "own objects": "not found among your objects",
    "everything": "not found: the search saw no Python object that grows with it",
    "unfinished": "not found: the heap was too large to search in time",
}
_KEPT_ALIVE = {
    "tensor view": ("the tensor that it is a view of", "keep tensor.clone()"),
    "array view": ("the array that it is a view of", "keep array.copy()"),
    "memoryview": ("the buffer that it is a view of", "keep bytes(view)"),
    "data frame": ("the chunk that it was cut from", "keep frame.copy()"),
    "graph": ("its autograd graph", "keep tensor.detach().clone()"),
    "traceback": ("the frames of its traceback, with their locals", "keep str(error)"),
}
_PILING_UP: dict[Contents, str] = {
    "tasks": "the tasks that are started {at} never end: cancel() each one that you no longer "
    "wait for, such as those that asyncio.wait leaves pending",
    "threads": "the threads that are started {at} never end: let each one end and join it, or "
    "reuse one pool",
    "hooks": "a new callback, made {at}, is added each time: add it once, or remove it after use",
    "log handlers": "add the handler once, outside the loop, or remove it after use; one is "
    "made {at} each time",
    "exceptions": "keep str(error): an exception holds its frames, and they hold their locals",
    "open figures": "call plt.close(figure) when it is saved or shown; pyplot keeps it until then",
    "cell outputs": "IPython keeps each cell's result in Out and _N: end the line with `;`, "
    "run `%reset -f out`, or set InteractiveShell.cache_size = 0",
}
_FOR_SIGNAL: dict[SignalName, str] = {
    "descriptors": "close each one: open it in a `with` block, or once outside the loop",
    "threads": _PILING_UP["threads"],
    "children": "wait for each child that is started {at}, or reuse one pool",
    "child_memory": "run memwatch on the child's own function; until it is fixed, restart the "
    "child now and then (`maxtasksperchild`)",
    "mapped": "unmap or close each mapping when it has been used",
}
_BOUNDS = {
    "list": "collections.deque(maxlen=N) in its place would bound it, but drops the oldest data",
    "deque": "a maxlen would bound it, but drops the oldest data",
    "Queue": "check that something reads it; a maxsize would bound it, but makes put() wait",
    "SimpleQueue": "check that something reads it",
    "functools cache": "give the cache a maxsize; on a method, it also keeps every `self` alive",
}


class Finding(NamedTuple):
    cause: Cause
    sites: list[Site]
    evidence: Evidence

    @property
    def is_native(self) -> bool:
        return self.cause.is_native(self.evidence)

    @property
    def native_call(self) -> list[Package | None]:
        """The package that its main line calls, if that line calls compiled code."""
        lines = [line for line, _ in self.cause.lines.most_common(1)]
        is_open = not (self.cause.held or self.cause.entry)
        return [found for line, found in self.evidence.native_calls if is_open and line in lines]

    @property
    def package(self) -> Package | None:
        return next(iter(self.native_call), None)


def for_cause(finding: Finding) -> str:
    """The first row that has something to say is the advice."""
    rows: list[Callable[[Finding], str]] = [_known_leak, _stage, _holder, _without_holder]
    return next(filter(None, (row(finding) for row in rows)), "")


def for_resource(
    resource: Resource, site: Site | None, held: HolderEvidence | None, evidence: Evidence
) -> str:
    if resource.signal != "mapped" or resource.maps_directly:
        return _FOR_SIGNAL[resource.signal].format(at=_at(site))
    if not (library := resource.library or (held and held.item_library)):
        return f"remove items from {held.holder.expression} when you are done" if held else ""
    whose = f"{library} maps this memory for its own allocator, so it is not yours to unmap"
    if not held:
        return whose
    name = held.holder.expression
    return f"{whose}; {name} keeps objects of {library}, so keep fewer, or only their values"


def what_is_kept(held: HolderEvidence | None, unit: str) -> str:
    if not (held and (kept := held.kept_alive)):
        return ""
    other = f"{_KEPT_ALIVE[kept.kind][0]} ({format_size(kept.other_bytes)} per {unit})"
    own = f" ({format_size(kept.own_bytes)} per {unit})" if held.is_container else ""
    return f"{kept.what}{own} keeps alive {other}"


def search_outcome(finding: Finding) -> str:
    evidence, lines = finding.evidence, finding.cause.lines.keys()
    if evidence.garbage and not (finding.cause.entry or finding.is_native):
        return "nothing: it is garbage in cycles, and the collector is switched off"
    beside = [h.holder.expression for h in evidence.holders if not h.lines or lines & h.lines]
    if refuted := [name for name in refuted_holders(evidence) if name in beside]:
        return f"not found: emptying {' or '.join(refuted)} did not help"
    return _NOT_FOUND[evidence.search]


def with_bug_reports(leaks: list[Leak], evidence: Evidence) -> list[Leak]:
    """The first leak of each package has a text to send to its maintainers."""
    finished = list(leaks)
    for package in {leak.package for leak in leaks if leak.package}:
        own = [leak for leak in leaks if leak.package == package]
        rate = format_size(sum(leak.bytes_per_iteration for leak in own))
        lines = dict.fromkeys(f"`{leak.sites[0].source}`" for leak in own if leak.sites)
        report = (
            f"With {package.name} {package.version} ({evidence.system}), memory grows by {rate} "
            f"per {evidence.unit} of a loop that runs {' and '.join(lines)}. "
            "memwatch found no Python object that holds it."
        )
        finished[leaks.index(own[0])] = replace(own[0], bug_report=report)
    return finished


def _known_leak(finding: Finding) -> str:
    cause, evidence = finding.cause, finding.evidence
    if not cause.entry:
        return ""
    # What a program leaks in spite of a remedy can have the same stacks as the leak itself.
    useless = {remedy.name for remedy in evidence.remedies if remedy.outcome == "no effect"}
    is_notable = cause.rate > _NOTABLE * evidence.leak_rate
    if cause.entry.remedies and useless.issuperset(cause.entry.remedies) and is_notable:
        return "its usual remedy did not help here, and no work-around is known for what is left"
    held, texts = cause.held, [cause.entry.workaround]
    if held and held.is_container:
        texts += [_copying(held, evidence.unit) if held.kept_alive else "", _clearing(held)]
    return "; ".join(filter(None, texts))


def _stage(finding: Finding) -> str:
    return finding.cause.stage.advice if finding.cause.stage else ""


def _holder(finding: Finding) -> str:
    held, evidence = finding.cause.held, finding.evidence
    if not held:
        return ""
    holder, at = held.holder, _at(held.items_made_at or next(iter(finding.sites), None))
    if held.kept_alive:
        text = "; ".join(filter(None, [_copying(held, evidence.unit), _clearing(held)]))
    elif held.contents in _PILING_UP:
        text = _PILING_UP[held.contents].format(at=at)
    elif holder.library:
        reuse = "use the same few keys again" if holder.keys else "call it less often"
        text = f"your call {at} adds to it: {reuse}, or look in its API for a way to release items"
    else:
        text = _for_own_container(held, finding)
    if holder.library and held.contents not in ("open figures", "cell outputs"):
        text += f"; the {holder.kind} belongs to {holder.library}, so never edit it yourself"
    trial = stopping_trial(evidence)
    if trial and trial.expressions[1:] and trial.expressions[0] == holder.expression:
        text += f"; {' and '.join(trial.expressions[1:])} keeps the same objects, so change it too"
    return text


def _for_own_container(held: HolderEvidence, finding: Finding) -> str:
    holder, evidence = held.holder, finding.evidence
    name, items = holder.path[-1], holder.items_per_iteration
    if held.rebound_gain is not None and held.tensor_bytes and not held.grows:
        return f"{name} is replaced by a larger tensor each time; keep only its newest part"
    if not items:
        return f"let {name} drop what is old, or keep a running total in its place"
    rate = min(finding.cause.rate, evidence.leak_rate or finding.cause.rate)
    cost = f"each item of {name} costs {format_size(rate / items)}"
    smaller = "keep float(tensor) or a running mean" if held.contents == "scalar tensors" else ""
    bound = _BOUNDS.get(holder.kind, "remove items when you are done with them, or write them out")
    return "; ".join(filter(None, [cost, smaller, _clearing(held) or bound]))


def _copying(held: HolderEvidence, unit: str) -> str:
    assert held.kept_alive
    left = format_size(held.kept_alive.own_bytes)
    return f"{_KEPT_ALIVE[held.kept_alive.kind][1]}, which would leave about {left} per {unit}"


def _clearing(held: HolderEvidence) -> str:
    if not (site := held.read_at_epoch_end):
        return ""
    return (
        f"each epoch's end reads it {_at(site)}: if that needs only the epoch's own items, "
        f"call {held.holder.path[-1]}.clear() after it"
    )


def _without_holder(finding: Finding) -> str:
    """A search that found nothing proves nothing, so each of these needs evidence of its own."""
    evidence = finding.evidence
    if evidence.garbage and not finding.is_native:
        return f"{evidence.garbage}; or switch the collector back on"
    if evidence.signal == "device" and finding.is_native:
        return "look for a native object that keeps tensors, such as a tape, queue or dataset cache"
    if package := finding.package:
        flags = [
            "--package",
            package.name,
            *(["--python", evidence.python] * bool(evidence.python)),
        ]
        if not evidence.target:
            return (
                f"to find a release of {package.name} without it, put that line in a function, "
                "and give that to the bisect command"
            )
        command = shlex.join(["memwatch", "bisect", evidence.target, *map(str, flags)])
        return f"find a release without it: {command}"
    in_framework = sum(a.bytes_per_iteration for a in finding.cause.allocations if a.in_framework)
    if not finding.native_call or in_framework > finding.cause.rate / 2:
        return ""
    if finding.is_native:
        return "look for a missing free or close in the compiled code that this line calls"
    return "check that the compiled code which gets these objects drops each reference it takes"


def _at(site: Site | None) -> str:
    return f"at {format_place(site.file, site.line)}" if site else "in the loop"
