"""What the title of a column, or the name of a metric, says about it."""

import re

from memwatch.sources.logs.cells import bytes_in, unit_name
from memwatch.sources.logs.curves import Meaning, Unit

TIME = re.compile(r"time|date|datum|elapsed|second|minute|hour|zeit|^(t|ts|s|secs?|ms|min|days?)\b")
COUNTER = re.compile(
    r"(?:(?:global|train|trainer|training) ?)*(epoch|step|iter|batch|trial|request|sample)"
    r"(?:ation)?(?:e?s)?(?: (?:number|num|no|id|idx|index))?"
)
MEMORY = re.compile(
    r"\b(mem(?!ber|cache|watch)|m[eé]moire|v?ram\b|[pu]ss\b|heap|fb used)"
    r"|rss|mem\b|memory|resident|working ?set|(private|live) bytes|speicher"
)
PROCESS = re.compile(r"(?:process )?pid|process id|restarts?(?: count)?|attempt")
"""The labels that change when a process is restarted."""

_GPU = re.compile(r"gpu|cuda|vram|\bfb\b|\bdevice\b|nvidia")
_NVIDIA_SMI = re.compile(r"memory[. ](used|total|free|reserved)( ?\[mib\])?", re.IGNORECASE)
_LIMIT = re.compile(
    r"limit|capacity|quota|\btotal\b(?! (rss|pss|used|alloc))|mem(ory)?total|^machine memory bytes"
)
_SHARE = re.compile(r"percent|\bpct|\bperc\b|\butil(?!i[sz]ed)|utili[sz]ation|\bratio\b|fraction")
_CACHE = re.compile(
    r"\b(cached?|buff|buffer(s|ed)|inactive|active file|mapped file|file bytes|dirty)\b"
    r"|(?<!un)reclaimable|(?<!non )evictable|pagecache"
)
# The totals of a cgroup, as the kernel, cAdvisor, Datadog and OpenTelemetry name them.
_WITH_PAGE_CACHE = re.compile(
    r"(container|kubernetes|k8s pod|cgroup) memory (max )?usage|memory usage in bytes"
    r"|^memory current"
)
_OTHER = re.compile(
    r"request|free|avail|usable|reservation|swap (limit|total)|delta|\bdiff|virt|vms\b|vsz|vm ?size"
    r"|^utilization memory|copy util|bytes total$"
    r"|\b(net|network|rx|tx|sent|recv|received?|transmit(ted)?|traffic|bandwidth|throughput"
    r"|disk|io|block|fs|filesystem|read|write|written|clocks?|temp|temperature|faults?|kills?"
    r"|failures|failcnt|per|(up|down)load(ed)?|(in|e)gress)\b|\bbytes (in|out)\b"
)
_USE = re.compile(r"\b(use|used|usage|alloc\w*|reserved|host|cpu|process|peak|value)\b")
_FILLER = re.compile(r"in|out|i|o|bytes|[kmgt]i?b|\d")
_SIZE_UNIT = re.compile(r"(?:\b|rss|mem|memory|used)([kmgt]i?b|[kmg]i)\b|(kilo|mega|giga|)bytes\b")
_ECS = re.compile(r"memory([ _]?utilized|reserved)", re.IGNORECASE)
_DASHED = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)+")
_WANDB_RUN = re.compile(r"^.+ - (?=\S*[a-z]\S*$)")
_WANDB_RANGE = re.compile(r"__(min|max)$", re.IGNORECASE)
_DOMAIN = re.compile(r"[\w.]+\.(io|com)/")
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
    # NVIDIA and PyTorch call memory reserved that is in use. Amazon ECS means the task's limit.
    if "memoryreserved" in title.lower() and not _GPU.search(text):
        return "limit"
    if _SHARE.search(text) and not stated_unit(title):
        return "share" if MEMORY.search(text) else "other"
    is_host_memory = MEMORY.search(text) and not re.search(f"rss|heap|anon|{_GPU.pattern}", text)
    if (is_host_memory and _CACHE.search(text)) or re.search("(page|buff|total) cache", text):
        return "cache"
    if _LIMIT.search(text):
        is_bare = all(_LIMIT.match(word) or _FILLER.fullmatch(word) for word in text.split())
        return "limit" if is_bare or MEMORY.search(text) or _GPU.search(text) else "other"
    return "memory" if MEMORY.search(text) else "unknown"


def counts_page_cache(title: str) -> bool:
    return bool(_WITH_PAGE_CACHE.search(_metric(title))) and " minus " not in title


def is_whole_cache(title: str) -> bool:
    """Whether it is all of the page cache, and not a part such as the inactive pages."""
    text = _metric(title)
    is_bare = bool(re.fullmatch(rf"cached?( ({_FILLER.pattern}))?", text))
    return is_bare or ("cache" in text and meaning(title) == "cache")


def labels_in(title: str) -> dict[str, str]:
    """Those that Grafana writes after a metric's name."""
    return dict(re.findall(r'(\w+)="([^"]+)"', title))


def names_a_metric(label: str) -> bool:
    """Whether a label says what was measured, and not where."""
    return words(label) in ("metric", "metric name", "state", "memory type", "resource", "unit")


def with_kind(metric: str, labels: dict[str, str]) -> str:
    """Google Cloud and OpenTelemetry tell used, cached and free memory apart by a label."""
    kinds = [v for k, v in labels.items() if words(k) in ("state", "memory type", "resource")]
    return " ".join([metric, *kinds]) if MEMORY.search(words(f"{metric} {kinds}")) else metric


def suggests_use(title: str) -> bool:
    """Whether a size under this title is memory, though the title has no word for memory."""
    return is_pod(title) or bool(_USE.search(_metric(title)) or _GPU.search(_metric(title)))


def is_pod(title: str) -> bool:
    """A dashboard titles its columns by pod, and a pod's name may hold any word."""
    known = (MEMORY, _LIMIT, _OTHER, _SHARE, _USE, _GPU, _FILLER)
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
    if not found and re.search(r"[(\[]B[)\]]", title):
        return Unit("bytes", 1)
    if not found:
        return Unit("MiB", bytes_in("mib")) if _ECS.search(title) else None
    unit = found[1] or f"{found[2][:1]}b"
    return Unit(unit_name(unit), bytes_in(unit))


def _metric(title: str) -> str:
    """Without the run's name or the labels, which Weights & Biases and Grafana add."""
    metric = _WANDB_RUN.sub("", title)
    if not MEMORY.search(words(metric)) and "/" not in metric and "_" not in metric:
        metric = title
    return words(_DOMAIN.sub("", _LABELS.sub("", metric)))
