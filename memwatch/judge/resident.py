"""Splitting the growth in RSS, where live memory does not account for it."""

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.model import Result, RssKind, RssPart, Sample

_ALLOCATOR_ADVICE = (
    "the allocator keeps memory that was freed: reuse large buffers, set "
    "MALLOC_MMAP_THRESHOLD_=131072 or MALLOC_ARENA_MAX=2, or preload tcmalloc"
)


def with_rss_parts(result: Result) -> Result:
    """A small leak must not hide the memory that the user sees."""
    if len(result.samples) < 3 or not result.is_measured or result.verdict == "error":
        return result
    result = replace(result, rss_parts=_parts(result))
    if not keeps_freed_memory(result):
        return result
    remedies = result.diagnosis.remedies if result.diagnosis else []
    if any(remedy.of_rss and remedy.outcome != "failed" for remedy in remedies):
        return result  # what was measured takes the place of the advice
    return replace(result, notes=[*result.notes, _ALLOCATOR_ADVICE])


def keeps_freed_memory(result: Result) -> bool:
    freed = result.rss_part("freed")
    beside_a_leak = result.verdict == "leak" and freed > max(
        thresholds.LARGE_GAIN, result.rss_part("live")
    )
    return result.verdict == "fragmentation" or beside_a_leak


def beyond_live(start: Sample, end: Sample) -> int:
    """How much more RSS gained than the live heap and the pages of mapped files did."""
    in_files = (end.file_pages or 0) - (start.file_pages or 0)
    return end.rss - start.rss - in_files - max(0, end.heap - start.heap)


def _parts(result: Result) -> list[RssPart]:
    first, warm, last = result.samples[0], result.samples[1], result.samples[-1]

    def gain(signal: str) -> int:
        return int((getattr(last, signal) or 0) - (getattr(warm, signal) or 0))

    parts: dict[RssKind, int] = {"first_epoch": warm.rss - first.rss}
    # Memory that is allocated but not touched is not resident, so no part exceeds what is left.
    left = gain("rss")
    claims: dict[RssKind, int] = {
        "files": gain("file_pages"),
        "live": gain("heap"),
        "mapped": gain("mapped"),
        "freed": gain("reserved") - gain("heap") if last.reserved else 0,
    }
    for kind, claim in claims.items():
        parts[kind] = max(0, min(claim, left))
        left -= parts[kind]
    parts["unexplained"] = left
    parts["children"] = (last.child_memory or 0) - (first.child_memory or 0)
    whole = sum(parts.values())
    least = max(thresholds.LARGE_GAIN, whole / 4)
    if whole - parts["live"] < least and result.verdict != "fragmentation":
        return []
    file = next((s.mapped_file for s in reversed(result.samples) if s.mapped_file), None)
    found = [RssPart(k, size, file if k == "files" else None) for k, size in parts.items() if size]
    return sorted(found, key=lambda part: -part.bytes)
