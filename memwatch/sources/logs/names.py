"""What the title of a column, or the name of a metric, says about it."""

import re
from typing import Literal

from memwatch.sources.logs.cells import bytes_in, unit_name
from memwatch.sources.logs.curves import Unit

Meaning = Literal["memory", "limit", "other", "unknown"]

TIME = re.compile(r"time|date|datum|elapsed|second|minute|hour|zeit|^(t|ts|s|secs?|ms|min|days?)\b")
COUNTER = re.compile(
    r"(?:(?:global|train|trainer|training) ?)*(epoch|step|iter|batch|trial|request|sample)"
    r"(?:ation)?(?:e?s)?(?: (?:number|num|no|id|idx|index))?"
)
MEMORY = re.compile(
    r"\b(mem(?!ber|cache)|m[eé]moire|v?ram\b|[pu]ss\b|heap|fb used)"
    r"|rss|mem\b|memory|resident|working ?set|speicher"
)
PROCESS = re.compile(r"(?:process )?pid|process id|restarts?(?: count)?|attempt")
"""The labels that change when a process is restarted."""

_GPU = re.compile(r"gpu|cuda|vram|\bfb\b|\bdevice\b|nvidia")
_NVIDIA_SMI = re.compile(r"memory[. ](used|total|free|reserved)( ?\[mib\])?", re.IGNORECASE)
_LIMIT = re.compile(r"limit|capacity|\btotal\b(?! (rss|pss|used|alloc))|memtotal|memorytotal")
_OTHER = re.compile(
    r"request|free|avail|percent|\bpct|\butil|\bratio\b|delta|\bdiff|virt|vms\b|vsz|vm ?size"
    r"|\b(net|network|rx|tx|sent|recv|received?|transmit(ted)?|traffic|bandwidth|throughput"
    r"|disk|io|block|fs|filesystem|read|write|written|clocks?|temp|temperature|faults?|kills?"
    r"|failures|failcnt|per|(up|down)load(ed)?|(in|e)gress)\b|\bbytes (in|out)\b"
)
_USE = re.compile(r"\b(use|used|usage|alloc\w*|reserved|host|cpu|process|peak|value)\b")
_FILLER = re.compile(r"in|out|i|o|bytes|[kmgt]i?b|\d")
_SIZE_UNIT = re.compile(r"(?:\b|rss|mem|memory|used)([kmgt]i?b|[kmg]i)\b|(kilo|mega|giga|)bytes\b")
_DASHED = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)+")
_WANDB_RUN = re.compile(r"^.+ - (?=\S*[a-z]\S*$)")
_WANDB_RANGE = re.compile(r"__(min|max)$", re.IGNORECASE)
_LABELS = re.compile(r"(?<=\w)\{.*\}")


def words(title: str) -> str:
    """In lower case and apart, whether the title joins them with signs or with capitals."""
    title = re.sub(r"[KMGT]iB", lambda unit: f" {unit[0].lower()}", title)
    title = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower().replace("%", " percent ")
    return re.sub(r"[_\W]+", " ", re.sub(r"/s\b", " per s", title)).strip()


def meaning(title: str) -> Meaning:
    if _WANDB_RANGE.search(title):
        return "other"
    if is_pod(title):
        return "unknown"
    text = _metric(title)
    # `docker stats` has one column for both, whose cells are like "500MiB / 2GiB".
    text = text.replace("usage limit", "usage")
    if _OTHER.search(text):
        return "other"
    if _LIMIT.search(text):
        is_bare = all(_LIMIT.match(word) or _FILLER.fullmatch(word) for word in text.split())
        return "limit" if is_bare or MEMORY.search(text) or _GPU.search(text) else "other"
    return "memory" if MEMORY.search(text) else "unknown"


def suggests_use(title: str) -> bool:
    """Whether a size under this title is memory, though the title has no word for memory."""
    return is_pod(title) or bool(_USE.search(_metric(title)) or _GPU.search(_metric(title)))


def is_pod(title: str) -> bool:
    """A dashboard titles its columns by pod, and a pod's name may hold any word."""
    known = (MEMORY, _LIMIT, _OTHER, _USE, _GPU, _FILLER)
    return bool(_DASHED.fullmatch(title.lower())) and (
        title[-1].isdigit()
        or not all(any(kind.match(part) for kind in known) for part in title.lower().split("-"))
    )


def is_on_gpu(title: str) -> bool:
    return not is_pod(title) and bool(_GPU.search(_metric(title)) or _NVIDIA_SMI.fullmatch(title))


def stated_unit(title: str) -> Unit | None:
    text = _metric(title)
    # Weights & Biases and NVIDIA's DCGM count these in MiB, whatever their names say.
    if re.search(r"proc memory rss ?mb|dcgm fi dev fb", text):
        return Unit("MiB", bytes_in("mib"))
    found = None if is_pod(title) else _SIZE_UNIT.search(text)
    if not found:
        return Unit("bytes", 1) if re.search(r"[(\[]B[)\]]", title) else None
    unit = found[1] or f"{found[2][:1]}b"
    return Unit(unit_name(unit), bytes_in(unit))


def _metric(title: str) -> str:
    """Without the run's name or the labels, which Weights & Biases and Grafana add."""
    metric = _WANDB_RUN.sub("", title)
    if not MEMORY.search(words(metric)) and "/" not in metric and "_" not in metric:
        metric = title
    return words(_LABELS.sub("", metric))
