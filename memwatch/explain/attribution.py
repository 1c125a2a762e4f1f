"""From evidence to a diagnosis. Nothing here looks at a process, so a test can replay it."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from memwatch.explain import advice, fingerprints
from memwatch.explain.causes import LEAST_SHARE, Cause, sort_into_causes, stopping_trial
from memwatch.explain.evidence import Evidence, HolderEvidence, Resource
from memwatch.model import HEAP_SIGNALS, SIGNALS, Diagnosis, Grower, Leak, Site
from memwatch.model.diagnosis import NO_LINE

# Each of these is a share of the measured growth.
ENOUGH = 0.8  # no further tracer is tried
TOO_MUCH = 2.0  # a cause is memory that is freed a little later, and not the leak
_MOST = 0.5  # the causes can be compared with a baseline
_OVERSTATED = 1.5  # the user is told that the traced sizes were too large

_LEAST_SITE_SHARE = 0.02
_MOST_FRAMES = 8


def attribute(evidence: Evidence) -> Diagnosis:
    """The shares of its leaks add up to at most 1, and their sizes to at most what was measured."""
    causes, measured = reported_causes(evidence), evidence.leak_rate
    traced = sum(cause.rate for cause in causes)
    has_measure = bool(measured) and not evidence.is_lower_bound
    sizes = [min(cause.rate, measured) if has_measure else cause.rate for cause in causes]
    scale = min(1.0, measured / sum(sizes)) if has_measure and traced else 1.0
    leaks = [
        _heap_leak(cause, size * scale, causes, evidence)
        for cause, size in zip(causes, sizes, strict=True)
    ]
    if traced > TOO_MUCH * evidence.heap_rate:
        leaks.sort(key=lambda leak: not leak.sites)
    for resource in reversed(evidence.resources):
        leaks = _with_resource(leaks, resource, evidence)
    on_heap = max(measured, scale * sum(sizes))
    whole = on_heap + sum(r.rate for r in evidence.resources if SIGNALS[r.signal].is_memory)
    is_alone = len(leaks) == 1 and evidence.signal not in HEAP_SIGNALS
    leaks = [
        replace(leak, share=1.0 if is_alone else min(1.0, leak.bytes_per_iteration / (whole or 1)))
        for leak in advice.with_bug_reports(leaks, evidence)
    ]
    missing = list(evidence.missing)
    if not any(leak.sites for leak in leaks):
        missing.append(NO_LINE)
    if has_measure and traced > _OVERSTATED * measured:
        missing.append("tracing also saw memory that is freed later, so the shares are rough")
    has_share = has_measure and evidence.signal in HEAP_SIGNALS
    diagnosis = Diagnosis(
        sites=_ranked_sites(leaks, heap_first=evidence.signal in HEAP_SIGNALS),
        retained_by=next((leak.holder.path for leak in leaks if leak.holder), []),
        remedies=[*(t.remedy for t in evidence.trials), *evidence.remedies],
        leaks=leaks,
        explained_share=min(1.0, traced / measured) if has_share else None,
        missing=missing,
    )
    has_searched = evidence.has_ended and not evidence.missing and evidence.search != "unfinished"
    # With most of the growth unexplained, a cause that a later run finds would look new.
    return replace(diagnosis, complete=has_searched and bool(leaks) and explains_most(diagnosis))


def explains_most(diagnosis: Diagnosis) -> bool:
    """A leak of descriptors or threads has no share, and counts as explained."""
    return diagnosis.explained_share is None or diagnosis.explained_share > _MOST


def reported_causes(evidence: Evidence) -> list[Cause]:
    capped, measured = {cap.path for cap in evidence.caps}, evidence.heap_rate
    causes = [
        cause
        for cause in sort_into_causes(evidence)
        if _is_worth_reporting(cause, measured)
        and not (cause.held and cause.held.holder.expression in capped)
    ]
    # A cause far above the measured growth is freed later, if the others account for it.
    likely = [cause for cause in causes if cause.held or cause.rate < TOO_MUCH * measured]
    return likely if sum(cause.rate for cause in likely) >= ENOUGH * measured else causes


def _is_worth_reporting(cause: Cause, measured: float) -> bool:
    if cause.rate >= LEAST_SHARE * measured:
        return True
    if cause.entry:
        # Python's part of a compiled program is small, and may be all that there was time to trace.
        return "mapped" in cause.entry.signals
    # A small cause is noise, unless it is plainly the user's and comes on most calls.
    holder = cause.held.holder if cause.held else None
    if holder and (holder.items_per_iteration or 0) > (0.5 if holder.library else 0):
        return True
    is_users = holder and not holder.library
    own = (a for a in cause.allocations if a.line and (a.line in a.stack[:1] or is_users))
    return sum(allocation.blocks_per_iteration for allocation in own) >= 0.5


def _heap_leak(cause: Cause, size: float, causes: list[Cause], evidence: Evidence) -> Leak:
    known_sites, held, lines = dict(evidence.sites), cause.held, cause.lines
    sites = [
        replace(known_sites[line], bytes_per_iteration=size * rate / cause.rate)
        for line, rate in lines.most_common()
        if rate >= _LEAST_SITE_SHARE * sum(lines.values())
    ]
    rivals = [
        other
        for other in evidence.holders
        if not any(other is each.held for each in causes)
        and (lines.keys() & other.lines or (cause is causes[0] and not other.lines))
    ]
    name = fingerprints.of_cause(cause, known_sites)
    finding = advice.Finding(cause, sites, evidence)
    return Leak(
        fingerprint=name,
        former_fingerprints=sorted(fingerprints.former(cause, known_sites, rivals) - {name}),
        bytes_per_iteration=size,
        share=0.0,
        sites=sites,
        grows=_growers(finding),
        holder=held.holder if held else None,
        keeps=advice.what_is_kept(held, evidence.unit),
        unheld="" if held else advice.search_outcome(finding),
        native_frames=[] if held else _shared_frames(cause),
        known=cause.entry.known if cause.entry else None,
        package=finding.package,
        advice=advice.for_cause(finding),
    )


def _with_resource(leaks: list[Leak], resource: Resource, evidence: Evidence) -> list[Leak]:
    """The objects that come with each leaked thread, descriptor or mapping are no second leak."""
    signal, is_main = resource.signal, resource.signal == evidence.signal
    size = resource.rate if SIGNALS[signal].is_memory else 0.0
    site = dict(evidence.sites)[resource.line] if resource.line else None
    held = _holder_of(resource, evidence)
    entry = evidence.entry(held.known if held else None)
    own = Leak(
        fingerprint=fingerprints.of_site(signal, site),
        bytes_per_iteration=size,
        share=0.0,
        sites=[replace(site, bytes_per_iteration=size)] if site else [],
        grows=resource.grows,
        holder=held.holder if held else None,
        known=entry.known if entry else None,
        advice=entry.workaround if entry else advice.for_resource(resource, site, held, evidence),
    )
    if held and entry:
        own = replace(own, former_fingerprints=[own.fingerprint], grows=held.grows + own.grows)
        own = replace(own, fingerprint=f"{entry.name}:{held.digest}")

    def comes_with_it(leak: Leak) -> bool:
        known = evidence.entry(leak.known.name if leak.known else None)
        is_on_its_line = site and (site.file, site.line) in {(s.file, s.line) for s in leak.sites}
        if known:
            return signal in known.signals
        # A thread keeps its frames alive, and they keep their locals.
        is_local = signal == "threads" and not (leak.holder or leak.native_frames)
        return bool(is_on_its_line or is_local or (held and leak.holder == held.holder))

    partners = list(filter(comes_with_it, leaks))
    if not partners:
        # Mappings with no line of their own come with some larger leak, as compiled code does.
        is_told = site or is_main or signal != "mapped"
        return [own, *leaks] if is_main else [*leaks, own] if is_told else leaks
    first = partners[0]
    leads = first if first.known or (first.holder and not is_main) else own
    names = {n for part in (own, *partners) for n in (part.fingerprint, *part.former_fingerprints)}
    whole = replace(
        leads,
        former_fingerprints=sorted(names - {leads.fingerprint}),
        bytes_per_iteration=size + sum(leak.bytes_per_iteration for leak in partners),
        sites=leads.sites or own.sites or first.sites,
        grows=first.grows + resource.grows if leads is first else own.grows,
        holder=first.holder or own.holder,
        advice=first.advice if first.known or first.keeps else own.advice or first.advice,
    )
    rest = [leak for leak in leaks if not any(leak is partner for partner in partners)]
    return [whole, *rest] if is_main else sorted([whole, *rest], key=_larger_first)


def _holder_of(resource: Resource, evidence: Evidence) -> HolderEvidence | None:
    trial = stopping_trial(evidence) if resource.signal == evidence.signal == "mapped" else None
    useless = [t.expressions for t in evidence.trials if t.outcome == "no effect"]
    for held in evidence.holders:
        entry, name = evidence.entry(held.known), held.holder.expression
        # A library's own allocator maps memory for as long as that library's objects are kept.
        is_allocators = resource.signal == "mapped" and not resource.maps_directly
        is_its_library = held.item_library and resource.library in (None, held.item_library)
        if (
            (trial and name == trial.expressions[0])
            or (entry and resource.signal in entry.signals)
            or resource.signal == held.contents == "threads"
            or (is_allocators and is_its_library and held.lasts and (name,) not in useless)
        ):
            return held
    return None


def _growers(finding: advice.Finding) -> list[Grower]:
    cause = finding.cause
    if stage := cause.stage:
        return [Grower(f"bytes in the {stage.name} stage", cause.rate, None, stage.keeps)]
    if cause.held and cause.held.grows:
        return cause.held.grows
    if not (cause.held or cause.entry or finding.is_native) and finding.evidence.growing_types:
        return finding.evidence.growing_types
    blocks = sum(allocation.blocks_per_iteration for allocation in cause.allocations)
    return [Grower("heap blocks", blocks, cause.rate / blocks)] if blocks >= 0.01 else []


def _shared_frames(cause: Cause) -> list[str]:
    """The Python entry point and the native frames that much of the growth passes through."""
    weights: Counter[str] = Counter()
    best: dict[tuple[str, ...], float] = defaultdict(float)
    for allocation in cause.allocations:
        if allocation.native:
            frames = (*allocation.native, *allocation.functions[:1])
            best[frames] += allocation.bytes_per_iteration
            weights.update(dict.fromkeys(frames, round(allocation.bytes_per_iteration)))
    least = 0.4 * cause.rate
    shared = {frame for frame, weight in weights.items() if weight >= least}
    heaviest = max(
        best, key=lambda frames: (len(shared.intersection(frames)), best[frames]), default=()
    )
    path = [frame for frame in dict.fromkeys(reversed(heaviest)) if frame in shared]
    return path if len(path) <= _MOST_FRAMES else [*path[:2], "...", *path[3 - _MOST_FRAMES :]]


def _ranked_sites(leaks: list[Leak], *, heap_first: bool) -> list[Site]:
    merged: dict[tuple[str, int], Site] = {}
    for site in (site for leak in leaks for site in leak.sites):
        earlier = merged.get((site.file, site.line))
        size = site.bytes_per_iteration + (earlier.bytes_per_iteration if earlier else 0)
        merged[site.file, site.line] = replace(site, bytes_per_iteration=size)
    sites = list(merged.values())
    # The line that leaks descriptors or threads stays first, though it has no bytes.
    kept = 0 if heap_first else 1
    return sites[:kept] + sorted(sites[kept:], key=_larger_first)


def _larger_first(found: Leak | Site) -> float:
    return -found.bytes_per_iteration
