"""The holder of a leak in the source: where it is made, added to and read."""

import ast
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from memwatch.fix.edit import Cause
from memwatch.fix.flow import ADDING, REMOVING, is_written, root_of
from memwatch.fix.source import (
    Code,
    Function,
    argument_for,
    call_of,
    call_taking,
    default_of,
    function_of,
    is_field,
    is_stored,
    is_within,
    last_name,
    method_called_on,
    parent,
    scope_of,
    source_of,
    statement_of,
)

_HOLDER = re.compile(
    r"(?P<owner>.+?)\.(?:<(?P<mark>local|closure|default) )?(?P<name>\w+)>?(?P<keys>(?:\[[^]]*\])*)"
)


class Write(NamedTuple):
    statement: ast.stmt
    container: ast.AST
    how: str
    """The method that is called, or "item", "nested", "+=" or "=" for an assignment."""
    values: list[ast.expr]


@dataclass
class Container:
    name: str
    depth: int
    """It is this many subscripts below the variable, as `history["loss"]` is one below."""
    uses: list[ast.AST]
    writes: list[Write] = field(default_factory=list)
    reads: list[ast.AST] = field(default_factory=list)
    removals: list[ast.AST] = field(default_factory=list)
    bindings: list[tuple[ast.AST, ast.expr | None]] = field(default_factory=list)
    """Each place that gives it a new value, with that value if it is known."""


def find_container(cause: Cause) -> Container | None:
    """None if a library owns the holder, or if the project never adds to it by that name."""
    holder, code = cause.leak.holder, cause.code
    if holder and holder.library:
        return None
    if not holder:  # the line itself may show it
        adding = (n for n in cause.find(ast.Attribute) if n.attr in ADDING and call_of(n))
        variables, keys = [root_of(n.value) for n in adding if not code.library_name(n)], []
    elif parts := _HOLDER.fullmatch(holder.expression):
        keys = re.findall(r"\[([^]]*)\]", parts["keys"])
        variables = _variables(cause, parts, is_at_top=len(holder.path) - len(keys) == 2)
    else:
        return None
    found: list[Container] = []
    for variable in variables:
        if not any(variable in each.uses for each in found):
            found.append(_classified(code, variable, keys))
    found = [each for each in found if each.writes or any(map(cause.allocates, each.uses))]

    def nearness(each: Container) -> tuple[bool, bool]:
        statements = [write.statement for write in each.writes]
        sources = set(map(source_of, statements))
        return any(map(cause.allocates, statements)), not sources.isdisjoint(cause.sources)

    return max(found, key=nearness, default=None)


def is_total_with_graph(cause: Cause, container: Container) -> bool:
    """Whether it is one tensor, which grows only by its autograd graph."""
    return "graph" in cause.leak.keeps and all(w.how in ("+=", "=") for w in container.writes)


def _variables(cause: Cause, parts: re.Match[str], *, is_at_top: bool) -> list[ast.AST]:
    named, owner = cause.code.named(parts["name"]), parts["owner"]
    variables = [node for node in named if isinstance(node, ast.Name | ast.arg)]
    if parts["mark"]:
        local = [node for node in variables if isinstance(scope_of(node), Function)]
        function = owner.removesuffix("()").rpartition(".")[2]
        return [node for node in local if last_name(scope_of(node)) == function] or [*local]
    if is_at_top and not owner.startswith("<"):
        module = owner.rpartition(".")[2].rstrip("_")
        shared = [node for node in variables if isinstance(scope_of(node), ast.Module)]
        if owner in ("__main__", "__mp_main__"):
            return [node for node in shared if cause.script in (None, source_of(node))]
        return [n for n in shared if source_of(n).module.replace(".", "_").rstrip("_") == module]
    return [
        node
        for node in named
        if isinstance(node, ast.Attribute) and not cause.code.library_name(node)
    ]


def _classified(code: Code, variable: ast.AST, keys: list[str]) -> Container:
    container = Container(last_name(variable), len(keys), code.uses(variable))
    lent: set[ast.AST] = set()
    for use in container.uses:  # it grows while it is read
        for parameter in _lent_to(code, use, container.uses):
            container.uses += [each for each in code.uses(parameter) if each not in container.uses]
            lent |= {use, parameter}
    below = {use: _subscripts(use)[: len(keys)] for use in container.uses if use not in lent}
    # A key that is computed may be any key, so then the other keys' uses count too.
    are_constant = all(isinstance(s.slice, ast.Constant) for each in below.values() for s in each)
    for use, subscripts in below.items():
        given = [ast.unparse(subscript.slice) for subscript in subscripts]
        if not are_constant or given == keys[: len(given)]:
            node = subscripts[-1] if subscripts else use
            items = _each_value(code, node) if len(subscripts) == len(keys) - 1 else []
            for each in items or [node]:
                _classify(
                    code, container, each, is_whole=bool(items) or len(subscripts) == len(keys)
                )
    return container


def _each_value(code: Code, node: ast.AST) -> list[ast.AST]:
    """In `for name, values in history.items()`, the reads of `values`."""
    loop = parent(parent(parent(node)))
    if not isinstance(loop, ast.For | ast.comprehension) or loop.iter is not parent(parent(node)):
        return []
    match method_called_on(node), loop.target:
        case ("values", ast.Name() as value) | ("items", ast.Tuple([_, ast.Name() as value])):
            uses = [use for use in code.uses(value) if use is not value]
            is_only_read = not any(
                is_stored(u) or is_written(u) or isinstance(u, ast.arg) for u in uses
            )
            return uses if is_only_read else []
    return []


def _lent_to(code: Code, use: ast.AST, uses: list[ast.AST]) -> list[ast.arg]:
    """The parameter that this argument becomes, if every call gives it the same container."""
    parameters = code.parameters(use) if call_taking(use) else []
    function = function_of(parameters[0]) if len(parameters) == 1 else None
    if not function or function.decorator_list:
        return []
    if parameters[0] in (function.args.vararg, function.args.kwarg):
        return []
    calls = [call_of(reference) for reference in code.references(function)]
    is_same = all(call and argument_for(call, parameters[0]) in uses for call in calls)
    return parameters if calls and is_same else []


def _subscripts(node: ast.AST) -> list[ast.Subscript]:
    above = parent(node)
    if isinstance(above, ast.Subscript) and above.value is node:
        return [above, *_subscripts(above)]
    return []


def _classify(code: Code, container: Container, node: ast.AST, *, is_whole: bool) -> None:
    above, method = parent(node), method_called_on(node)
    if isinstance(node, ast.arg):
        container.bindings.append((node, _default_if_never_given(code, node)))
    elif is_whole and (write := _write(node, container)):
        container.writes.append(write)
    elif is_stored(node) and not isinstance(above, ast.AugAssign | ast.Delete):
        if not isinstance(above, ast.AnnAssign) or above.value:
            container.bindings.append((node, _value_for(node)))
    else:
        if method in REMOVING or isinstance(getattr(above, "ctx", None), ast.Del):
            container.removals.append(node)
        if method != "clear" and not isinstance(above, ast.Delete):
            container.reads.append(node)


def _write(node: ast.AST, container: Container) -> Write | None:
    statement = statement_of(node)
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(receiver, method), args, named)) if method in ADDING:
            values = [*args, *(keyword.value for keyword in named)]
            if receiver is node:
                return Write(statement, node, method, values)
            match receiver:
                case ast.Subscript(owner) | ast.Call(ast.Attribute(owner, "setdefault")):
                    return Write(statement, node, "nested", values) if owner is node else None
        case ast.Assign([ast.Subscript(owner)], value) if owner is node:
            return Write(statement, node, "item", [value])
        case ast.AugAssign(ast.Subscript(owner), _, value) if owner is node:
            return Write(statement, node, "nested", [value])
        case ast.AugAssign(target, _, value) if target is node:
            return Write(statement, node, "+=", [value])
        case ast.Assign([target], value) if target is node and not is_field(node):
            if any(is_within(use, value) for use in container.uses):
                return Write(statement, node, "=", [value])
    return None


def _value_for(target: ast.AST) -> ast.expr | None:
    match statement_of(target):
        case ast.Assign([only], value) | ast.AnnAssign(only, _, value) if only is target:
            return value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return dict(zip(map(id, targets), values, strict=True)).get(id(target))
    return None


def _default_if_never_given(code: Code, parameter: ast.arg) -> ast.expr | None:
    function = function_of(parameter)
    if not function or any(argument_for(call, parameter) for call in code.calls(function)):
        return None
    return default_of(parameter)
