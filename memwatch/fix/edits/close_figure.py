"""Close a pyplot figure on every path out of the block that makes it."""

import ast

from memwatch.fix.edit import Cause, Change, Edit, unused_name
from memwatch.fix.flow import follow, words
from memwatch.fix.source import (
    Code,
    Unsafe,
    ancestors,
    call_of,
    following,
    function_of,
    is_stored,
    is_within,
    last_name,
    line_of,
    parent,
    scope_of,
    source_of,
    statement_of,
)

_PYPLOT = "matplotlib.pyplot"
_MAKE = words("figure subplots subplot_mosaic")
_NEED_NO_FIGURE = words(
    "close style rc rc_context switch_backend get_cmap cm ioff imread imsave "
    "Circle Rectangle Line2D Normalize"
)
_SEE_EVERY_FIGURE = words("get_fignums get_figlabels fignum_exists show")


def derive(cause: Cause) -> Edit | None:
    holder, code = cause.leak.holder, cause.code
    if not holder or not holder.expression.endswith("Gcf.figs"):
        return None
    made = [call for call in _pyplot_calls(code) if last_name(call.func) in _MAKE]
    near = {function_of(node) for node in cause.find(ast.Call)}
    own = [call for call in made if function_of(call) in near and source_of(call) in cause.sources]
    repeated = [call for call in own or made if function_of(call) or _is_in_loop(call)]
    makers = [maker for call in repeated for maker in _last_owners(code, call, [])]
    if not makers:
        return None
    _check_current_figure(code, [*made, *makers], makers)
    changes = [change for maker in makers for change in _closing(code, maker, makers)]
    return Edit(
        "close each figure", changes, "nothing uses a figure after the place where it is closed"
    )


def _pyplot_calls(code: Code) -> list[ast.Call]:
    calls = (call for source in code.mentioning("pyplot") for call in source.find(ast.Call))
    return [call for call in calls if code.library_name(call.func).startswith(f"{_PYPLOT}.")]


def _is_in_loop(node: ast.AST) -> bool:
    return any(isinstance(each, ast.For | ast.While) for each in ancestors(node))


def _variables(call: ast.Call) -> list[ast.Name]:
    """The figure comes first, then its axes."""
    statement = statement_of(call)
    if isinstance(statement, ast.Expr) and statement.value is call:
        return []
    if isinstance(statement, ast.Assign) and statement.value is call and not statement.targets[1:]:
        nodes = [n for n in ast.walk(statement.targets[0]) if isinstance(n, ast.expr)]
        if all(isinstance(node, ast.Name | ast.Tuple | ast.List) for node in nodes):
            return [node for node in nodes if isinstance(node, ast.Name)]
    raise Unsafe("the figure is kept or passed on where it is made", call)


def _last_owners(code: Code, call: ast.Call, stack: list[ast.Call]) -> list[ast.Call]:
    """The call itself or, if its function returns the figure, the calls of that function."""
    function = function_of(call)
    names = [variable.id for variable in _variables(call)]
    returns = [n for n in ast.walk(function) if isinstance(n, ast.Return)] if function else []
    returned = [
        r
        for r in returns
        if r.value
        and last_name(
            getattr(r.value, "elts", [r.value])[0] if getattr(r.value, "elts", True) else r
        )
        in names[:1]
    ]
    if not (function and returned):
        return [call]
    calls = code.calls(function)
    if (
        returned != returns
        or call in stack
        or len(calls) != len(code.references(function))
        or not calls
    ):
        raise Unsafe("the figure is returned, and its caller may still use it", returned[0])
    _check_stays_local(code, call, function.body, returned)
    return [owner for each in calls for owner in _last_owners(code, each, [*stack, call])]


def _check_stays_local(
    code: Code, call: ast.Call, block: list[ast.stmt], allowed: list[ast.Return]
) -> None:
    variables = _variables(call)
    uses = [use for variable in variables for use in code.uses(variable)]
    if function_of(call) and any(scope_of(v) is not function_of(call) for v in variables):
        raise Unsafe("the figure is kept in a variable outside its function", call)
    for node in uses:
        if not is_within(node, *block) or is_stored(node) or is_within(node, *allowed):
            continue
        flow = follow(code, [node], "object")
        for reached in [*flow.nodes, *flow.around]:
            is_kept = isinstance(reached, ast.Attribute) or (
                isinstance(reached, ast.Name)
                and function_of(call) is not None
                and isinstance(scope_of(reached), ast.Module)
            )
            if (
                is_kept
                or isinstance(parent(reached), ast.Return | ast.Yield)
                or (
                    reached in flow.around
                    and not function_of(call)
                    and isinstance(reached, ast.Name)
                )
            ):
                raise Unsafe("the figure is returned or kept, and may still be used", node)


def _closing(code: Code, call: ast.Call, makers: list[ast.Call]) -> list[Change]:
    statement, variables = statement_of(call), _variables(call)
    if any(keyword.arg == "num" for keyword in call.keywords) or (
        call.args and last_name(call.func) == "figure"
    ):
        raise Unsafe("the figure has a number or a name, by which it may be found again", call)
    block = following(statement)
    _check_stays_local(code, call, block, [])
    blocks = [each for maker in makers for each in following(statement_of(maker))]
    for use in (use for variable in variables for use in code.uses(variable)):
        if not is_stored(use) and not is_within(use, *blocks):
            raise Unsafe("the figure is used after the block that makes it", use)
    imports = source_of(call).imports.items()
    pyplots = [
        alias + _PYPLOT.removeprefix(full)
        for alias, full in imports
        if full in (_PYPLOT, "matplotlib")
    ]
    if not pyplots:
        raise Unsafe("pyplot is not imported where the figure would be closed", call)
    close = f"{min(pyplots, key=len)}.close"
    is_pair = last_name(call.func) in _MAKE - {"figure"}
    if variables and variables[0].id != "_":
        is_whole = is_pair and len(variables) == 1
        return [Change("finally", statement, f"{close}({variables[0].id}{'[0]' * is_whole})")]
    name = unused_name("figure", call)
    closing = Change("finally", statement, f"{close}({name})")
    if variables:
        return [Change("expression", variables[0], name), closing]
    target = f"{name}, _" if is_pair else name
    return [Change("assign", statement, target), closing]


def _check_current_figure(code: Code, made: list[ast.Call], closed: list[ast.Call]) -> None:
    """Each call that works on pyplot's current figure must follow the making of its own."""
    blocks = [each for call in made for each in following(statement_of(call))]

    def is_covered(node: ast.AST, seen: list[ast.AST]) -> bool:
        function = function_of(node)
        if is_within(node, *blocks) and function in map(function_of, made):
            return True
        references = code.references(function) if function and function not in seen else []
        return bool(references) and all(
            call_of(each) and is_covered(each, [*seen, function or node]) for each in references
        )

    first = min(closed, key=line_of)
    for call in _pyplot_calls(code):
        name = code.library_name(call.func).split(".")[2]
        is_set_up = (
            not function_of(call)
            and source_of(call) is source_of(first)
            and line_of(call) < line_of(first)
        )
        if name in _SEE_EVERY_FIGURE:
            raise Unsafe(f"the open figures are used by `{name}`", call)
        if name not in _MAKE | _NEED_NO_FIGURE | {"rcParams"} and not is_set_up:
            own = [
                each
                for maker in made
                if function_of(maker) is function_of(call)
                for each in following(statement_of(maker))
            ]
            is_after_loop = any(
                function_of(m) is function_of(call)
                and line_of(m) < line_of(call)
                and not is_within(call, *following(statement_of(m)))
                and any(is_within(m, each) for each in own)
                for m in closed
            )
            if is_after_loop or not is_covered(call, []):
                raise Unsafe(f"`{name}` may work on a figure that was left open", call)
