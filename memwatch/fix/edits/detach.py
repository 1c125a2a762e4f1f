"""Keep or sum a tensor without its autograd graph."""

import ast
import re

from memwatch.fix.container import Container, find_container, kept_values
from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.flow import follow, is_written, words
from memwatch.fix.hidden_reads import check_no_reflection
from memwatch.fix.source import (
    Unsafe,
    call_taking,
    is_stored,
    is_within,
    last_name,
    parent,
    statement_of,
)

_NEED_THE_GRAPH = words(
    "backward manual_backward grad grad_fn requires_grad is_leaf register_hook retain_grad "
    "make_dot jacobian hessian vjp save dump dumps"
)
_SHOW_THE_GRAPH = re.compile("print|str|repr|format|debug|info|warning|error")


def derive(cause: Cause) -> Edit | None:
    if cause.known_as not in ("KeptGraph", "RetainGraph") and "graph" not in cause.leak.keeps:
        return None
    if not (container := find_container(cause)):
        return None
    check_graph_is_unused(cause, container)
    check_no_reflection(cause, container)
    detached = f"{ORIGINAL}.detach()"
    changes = [Change("expression", v, detached) for v in kept_values(cause.code, container)]
    for target, value in container.bindings:  # such as `output, state = model(batch, state)`
        statement = statement_of(target)
        if not value and any(is_within(read, statement) for read in container.reads):
            name = ast.unparse(target)
            changes.append(Change("after", statement, f"{name} = {name}.detach()"))
    proof = f"no gradient is taken through {container.name}"
    return Edit(f"detach what {container.name} keeps", changes, proof)


def check_graph_is_unused(
    cause: Cause, container: Container, *, may_be_shown: bool = False
) -> None:
    name = container.name
    is_list = any(write.how not in ("+=", "=") for write in container.writes)
    flow = follow(cause.code, container.uses, "results", container.depth + is_list)
    for node in [*flow.nodes, *flow.around]:
        above, call = parent(node), call_taking(node)
        asked = last_name(call.func) if call else last_name(above)
        if asked in _NEED_THE_GRAPH:
            raise Unsafe(f"the program needs this data: {name} reaches `{asked}`", node)
        if may_be_shown:
            continue
        # A tensor's repr names its grad_fn. A format such as `.3f` shows only the number.
        is_formatted = isinstance(above, ast.FormattedValue) and not above.format_spec
        if isinstance(above, ast.BinOp) and isinstance(above.left, ast.Constant):
            is_formatted = bool(re.search("%[sr]", str(above.left.value)))
        is_shown = call and _SHOW_THE_GRAPH.fullmatch(asked) and _shows_repr(call, node)
        if is_formatted or is_shown:
            raise Unsafe(f"a tensor from {name} is printed with its grad_fn", node)
        if node in flow.exits:
            raise Unsafe(f"a tensor from {name} is returned with its graph", node)
        if is_written(node) and node in flow.nodes and not is_stored(node) and is_list:
            raise Unsafe(f"a tensor from {name} is changed in place", node)


def _shows_repr(call: ast.Call, node: ast.AST) -> bool:
    template = call.func.value if isinstance(call.func, ast.Attribute) else None
    texts = [t.value for t in (template, *call.args[:1]) if isinstance(t, ast.Constant)]
    text = " ".join(each for each in texts if isinstance(each, str))
    has_numbers = last_name(call.func) != "print" and re.search(r"[%:][\d.]*[feg]", text)
    return not has_numbers or bool(re.search(r"%[sr]|\{\w*(![sr])?\}", text))
