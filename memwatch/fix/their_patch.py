"""The proof from the source for somebody else's patch, which may drop data that is needed later."""

import ast

from memwatch.fix.behaviour import Behaviour, differs_in
from memwatch.fix.checks import Proposal
from memwatch.fix.constants import possible_values
from memwatch.fix.container import Container, find_container, is_total_with_graph
from memwatch.fix.edit import Cause
from memwatch.fix.edits import copy_view, detach, limit_cache, limit_dict, trim
from memwatch.fix.edits.drop import is_never_read
from memwatch.fix.flow import ADDING, words
from memwatch.fix.hidden_reads import check_only_named_uses
from memwatch.fix.patches import Contents
from memwatch.fix.source import (
    Code,
    Unsafe,
    ancestors,
    call_taking,
    last_name,
    parent,
    statement_of,
)
from memwatch.model.fix import Check

_TOTALS = words("sum fsum len mean fmean max min")


def proposal(name: str, changed: Contents, causes: list[Cause], patched: list[Cause]) -> Proposal:
    """`patched` has the same causes, in the source as the patch leaves it."""
    holders = [(found.name if (found := find_container(cause)) else "") for cause in causes]

    def proofs(original: Behaviour, seen: Behaviour) -> list[Check]:
        found = []
        for holder, cause, later in zip(holders, causes, patched, strict=True):
            try:
                proof = proof_for(
                    cause, later, keeps_the_values=not differs_in(holder, original, seen)
                )
            except Unsafe as obstacle:
                return [Check("source", False, str(obstacle))]
            found += [Check("source", True, proof)] if proof else []
        return found

    return Proposal([name], changed, proofs, holders)


def proof_for(cause: Cause, patched: Cause, *, keeps_the_values: bool) -> str:
    """What the source shows for one cause. Raises Unsafe if the patch may change a result."""
    if edit := limit_cache.derive(cause) or limit_dict.derive(cause):
        return edit.proof
    old, new = find_container(cause), find_container(patched)
    if not old:
        return ""
    name, has_graph = old.name, "graph" in cause.leak.keeps
    if new and _keeps_as_many(old, new) and (keeps_the_values or is_total_with_graph(cause, old)):
        if has_graph:
            detach.check_graph_is_unused(cause, old, may_be_shown=True)
        elif "view of" in cause.leak.keeps:
            copy_view.check_memory_is_not_shared(cause, old)
        return f"the patch removes nothing from {name}"
    if is_never_read(cause.code, old):
        check_only_named_uses(cause, old)
        return f"nothing in the project reads {name}"
    takers = [last_name(call.func) if (call := call_taking(r)) else "" for r in old.reads]
    if not new and _TOTALS.issuperset(takers) and _only_adds_numbers(cause, patched, name):
        check_only_named_uses(cause, old)
        return f"{name} was read only for totals, and the patch replaces every use of it"
    count = trim.newest_read(cause, old)
    kept = _stated_limit(patched, new) if new else None
    if kept is None or kept < count:
        raise Unsafe(f"the patch is not shown to keep the newest {count:,} items of {name}")
    return f"the project reads only the newest {count:,} items of {name}, and they are kept"


def _keeps_as_many(old: Container, new: Container) -> bool:
    """Whether it is added to under the same conditions, and nothing new takes items out."""

    def ways(container: Container) -> list[object]:
        made = [
            ast.unparse(value) for _, value in container.bindings if isinstance(value, ast.Call)
        ]
        around = [
            [type(a) for a in ancestors(w.statement) if isinstance(a, ast.If | ast.For | ast.While)]
            for w in container.writes
        ]
        counts = len(container.removals), len(container.bindings), len(container.reads)
        return [made, around, [write.how for write in container.writes], *counts]

    return ways(old) == ways(new)


def _only_adds_numbers(cause: Cause, patched: Cause, name: str) -> bool:
    """Whether the container is gone, and no other has taken its place."""

    def additions(code: Code) -> int:
        return sum(len(code.named(method)) for method in ADDING)

    return not patched.code.named(name) and additions(patched.code) < additions(cause.code)


def _stated_limit(cause: Cause, container: Container) -> int | None:
    """The fewest of the newest items that its `maxlen` and its removals leave, if all are known."""
    made = (value for _, value in container.bindings if isinstance(value, ast.Call))
    limits = [k.value for value in made for k in value.keywords if k.arg == "maxlen"]
    shortened = [write.values[0] for write in container.writes if write.how in ("=", "item")]
    for node in [*map(parent, container.removals), *shortened]:
        statement = statement_of(node)
        takes_oldest = ast.unparse(statement).endswith((".pop(0)", ".popleft()", "[0]"))
        match node, getattr(parent(statement), "test", None):
            case ast.Subscript(
                _, ast.Slice(None, ast.UnaryOp(ast.USub(), most), None), ast.Del()
            ), _:
                limits.append(most)
            case ast.Subscript(
                _, ast.Slice(ast.UnaryOp(ast.USub(), most), None, None), ast.Load()
            ), _:
                limits.append(most)
            case _, ast.Compare(_, [ast.Gt()], [most]) if takes_oldest:
                limits.append(most)
            case _:
                return None
    return min((min(possible_values(cause.code, each), default=0) for each in limits), default=None)
