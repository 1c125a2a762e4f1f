"""Keep a Python number in place of a scalar tensor, if only its number is ever read."""

import ast
import re

from memwatch.fix.container import find_container
from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.flow import follow
from memwatch.fix.hidden_reads import check_no_reflection
from memwatch.fix.source import call_of, call_taking, is_stored, method_called_on, parent, text_of


def derive(cause: Cause) -> Edit | None:
    leak, code = cause.leak, cause.code
    kept = leak.keeps or " ".join(each.what for each in leak.grows[:1])
    if not re.match(r"\w*Tensor float\d+ \[\]", kept) or not (container := find_container(cause)):
        return None
    if not container.reads or any(write.how != "append" for write in container.writes):
        return None
    number = f"{ORIGINAL}.item()" if kept.startswith("Tensor") else f"float({ORIGINAL})"
    changes = [Change("expression", write.values[0], number) for write in container.writes]
    # Anything else, even a sum, would round in another way with 64 bits.
    flow = follow(code, container.reads, "parts", container.depth + 1)
    for node in [*flow.nodes, *flow.around]:
        above, call = parent(node), call_taking(node)
        taker = code.library_name(call.func) if call else ""
        if node in flow.around:
            is_fine = taker == "len" or isinstance(
                above, ast.Subscript | ast.For | ast.comprehension
            )
        elif method_called_on(node) == "item" and (whole := call_of(above)):
            changes.append(Change("expression", whole, f"float({text_of(node)})"))
            is_fine = True
        else:
            is_fine = taker == "float" or (isinstance(node, ast.Name) and is_stored(node))
        if not is_fine:
            return None
    check_no_reflection(cause, container)
    proof = f"each item of {container.name} is read only as a Python number"
    return Edit(f"keep numbers in {container.name}, not tensors", changes, proof)
