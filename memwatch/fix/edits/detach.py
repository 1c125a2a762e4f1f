"""Keep or sum a tensor without its autograd graph."""

import ast
import contextlib
import re

from memwatch.fix.container import Container, find_container, is_total_with_graph
from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.edits.copy_view import check_memory_is_not_shared
from memwatch.fix.flow import Flow, follow, is_written, words
from memwatch.fix.hidden_reads import check_no_reflection
from memwatch.fix.kept_values import is_plain, kept_values
from memwatch.fix.source import (
    Unsafe,
    argument_for,
    call_taking,
    function_of,
    is_stored,
    is_within,
    last_name,
    parent,
    signature,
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
    changes = []
    for kept in kept_values(cause, container):
        copies = ".clone()" * _is_view(cause, container, kept)
        changes += [
            Change("expression", each, f"{ORIGINAL}.detach(){copies}")
            for each in _at_the_caller(cause, container, kept)
            if not ast.unparse(each).endswith((".detach()", ".numpy()"))
        ]
    for target, value in container.bindings:  # such as `output, state = model(batch, state)`
        statement = statement_of(target)
        if not value and any(is_within(read, statement) for read in container.reads):
            name = ast.unparse(target)
            changes.append(Change("after", statement, f"{name} = {name}.detach()"))
    proof = f"no gradient is taken through {container.name}"
    return Edit(f"detach what {container.name} keeps", changes, proof)


def _at_the_caller(cause: Cause, container: Container, value: ast.expr) -> list[ast.expr]:
    """A meter's `update` may get plain numbers from its other callers, which have no `detach`."""
    code, function = cause.code, function_of(value)
    names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - {"self"}
    parameters = [each for each in signature(function) if each.arg in names] if function else []
    calls = code.calls(function) if function and parameters else []
    if len(calls) < 2:
        return [value]
    near = [call for call in calls if function_of(call) in cause.functions]
    given = [(each, argument_for(call, each)) for call in near for each in parameters]
    tensors = [(p, a) for p, a in given if a and not is_plain(code, a, container)]
    _check_flow(
        container.name, follow(code, (u for p, _ in tensors for u in code.uses(p)), "results")
    )
    return [argument for _, argument in tensors]


def _is_view(cause: Cause, container: Container, value: ast.expr) -> bool:
    """A row that is only detached still keeps its whole tensor. A copy needs its own proof."""
    is_cut = isinstance(value, ast.Subscript) and "'" not in ast.unparse(value.slice)
    if is_cut and not is_total_with_graph(cause, container):
        with contextlib.suppress(Unsafe):
            check_memory_is_not_shared(cause, container)
            return True
    return False


def check_graph_is_unused(
    cause: Cause, container: Container, *, may_be_shown: bool = False
) -> None:
    is_list = any(write.how not in ("+=", "=") for write in container.writes)
    flow = follow(cause.code, container.uses, "results", container.depth + is_list)
    _check_flow(container.name, flow, may_be_shown)
    for node in flow.nodes if is_list else ():
        if is_written(node) and not is_stored(node):
            raise Unsafe(f"a tensor from {container.name} is changed in place", node)


def _check_flow(name: str, flow: Flow, may_be_shown: bool = False) -> None:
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


def _shows_repr(call: ast.Call, node: ast.AST) -> bool:
    template = call.func.value if isinstance(call.func, ast.Attribute) else None
    texts = [t.value for t in (template, *call.args[:1]) if isinstance(t, ast.Constant)]
    text = " ".join(each for each in texts if isinstance(each, str))
    has_numbers = last_name(call.func) != "print" and re.search(r"[%:][\d.]*[feg]", text)
    return not has_numbers or bool(re.search(r"%[sr]|\{\w*(![sr])?\}", text))
