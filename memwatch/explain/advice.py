"""What to try for each kind of leak. Unlike a remedy, this advice was not measured."""

from memwatch.explain.holders import Growing
from memwatch.model import SignalName

FOR_SIGNAL: dict[SignalName, str] = {
    "descriptors": "close each one: open it in a `with` block, or once outside the loop",
    "threads": "let each thread end and join it, or reuse one pool",
    "children": "wait for each child, or reuse one pool",
    "child_memory": (
        "run memwatch on the child's own function; until it is fixed, restart the child now and "
        "then (`maxtasksperchild`)"
    ),
    "mapped": "unmap or close each mapping when it has been used",
    "device": "look for a native object that keeps tensors, such as a tape, queue or dataset cache",
}
FOR_NATIVE = "look for a missing free or close in the native code that this line calls"
FOR_LOST_REFERENCE = "look for an extension that takes a reference and never drops it"
FOR_GARBAGE = "switch the collector back on, call gc.collect() now and then, or break the cycles"

_FOR_CONTENTS = {
    "exceptions": "keep str(error): an exception holds its frames, and they hold their locals",
    "log handlers": "add the handler once, outside the loop",
    "open figures": "call plt.close(figure) when it is saved or shown; pyplot keeps it until then",
    "cell outputs": (
        "IPython keeps each cell's result in Out and _N: end the line with `;`, "
        "run `%reset -f out`, or set InteractiveShell.cache_size = 0"
    ),
}


def for_holder(growing: Growing) -> str:
    holder = growing.holder
    if holder.kind == "functools cache":
        return "give the cache a maxsize; on a method, it also keeps every `self` alive"
    if growing.contents in _FOR_CONTENTS:
        return _FOR_CONTENTS[growing.contents]
    if growing.rebound_gain is not None and growing.tensor_bytes and not growing.grows:
        name = holder.path[-1]
        return f"{name} is replaced by a larger tensor each time; keep only its newest part"
    if holder.items_per_iteration is None:
        return f"let {holder.path[-1]} drop what is old, or keep a running total in its place"
    bound = {
        "list": "bound the list with collections.deque(maxlen=N)",
        "deque": "give the deque a maxlen",
        "Queue": "give the queue a maxsize, and check that something reads it",
    }.get(holder.kind, f"evict old items from the {holder.kind}, or write them out")
    if growing.contents == "scalar tensors":
        return f"keep float(tensor) or a running mean, or {bound}"
    return bound
