"""Close a pyplot figure on every path out of the block that makes it."""

import ast
from collections.abc import Sequence

from memwatch.fix.edit import Cause, Change, Edit, unused_name
from memwatch.fix.flow import way_out, words
from memwatch.fix.source import (
    Code,
    Unsafe,
    call_of,
    enclosing_loop,
    following,
    function_of,
    is_stored,
    is_within,
    last_name,
    line_of,
    own_nodes,
    scope_of,
    source_of,
    statement_of,
)

_PYPLOT = "matplotlib.pyplot"
_MAKE = words("figure subplots subplot_mosaic")
_NEED_NO_FIGURE = words(
    "close rcParams style rc rc_context switch_backend get_cmap cm ioff imread imsave "
    "Circle Rectangle Line2D Normalize"
)
_SEE_EVERY_FIGURE = words("get_fignums get_figlabels fignum_exists show")


def derive(cause: Cause) -> Edit | None:
    holder, code = cause.leak.holder, cause.code
    if not holder or not holder.expression.endswith("Gcf.figs"):
        return None
    made = [call for call in _pyplot_calls(code) if last_name(call.func) in _MAKE]
    nearby = [call for call in made if call in cause.calls_nearby()]
    repeated = [call for call in nearby or made if function_of(call) or enclosing_loop(call)]
    closed = [owner for call in repeated for owner in _last_owners(code, call, [])]
    if not closed:
        return None
    for call in _pyplot_calls(code):
        name = code.library_name(call.func).split(".")[2]
        if name in _SEE_EVERY_FIGURE:
            raise Unsafe(f"the open figures are used by `{name}`", call)
        if name not in _MAKE | _NEED_NO_FIGURE and not _has_figure(code, call, made + closed, []):
            raise Unsafe(f"`{name}` may work on a figure that was left open", call)
    for call in closed:
        _check_is_local(code, call, [s for each in closed for s in following(statement_of(each))])
    changes = [change for call in closed for change in _closing(call)]
    return Edit("close each figure", changes, "nothing uses a figure after it is closed")


def _pyplot_calls(code: Code) -> list[ast.Call]:
    calls = (call for source in code.mentioning("pyplot") for call in source.find(ast.Call))
    return [call for call in calls if code.library_name(call.func).startswith(f"{_PYPLOT}.")]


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
    if any(k.arg == "num" for k in call.keywords) or (
        call.args and last_name(call.func) == "figure"
    ):
        raise Unsafe("the figure has a number or a name, by which it may be found again", call)
    function, figure = function_of(call), [variable.id for variable in _variables(call)][:1]
    returns = [n for n in own_nodes(function) if isinstance(n, ast.Return)] if function else []
    firsts = [
        r.value.elts[:1] if isinstance(r.value, ast.Tuple) else [r.value or r] for r in returns
    ]
    gives_it = [list(map(last_name, first)) == figure for first in firsts]
    if not (function and any(gives_it)):
        return [call]
    calls = code.calls(function)
    if (
        not (calls and all(gives_it))
        or call in stack
        or len(calls) < len(code.references(function))
    ):
        raise Unsafe("the figure is returned, and its caller may still use it", returns[0])
    _check_is_local(code, call, function.body, returns)
    return [owner for each in calls for owner in _last_owners(code, each, [*stack, call])]


def _check_is_local(
    code: Code, call: ast.Call, blocks: Sequence[ast.stmt], returns: Sequence[ast.stmt] = ()
) -> None:
    """The figure and its axes may be used only in these blocks, and leave only by these returns."""
    function, variables = function_of(call), _variables(call)
    if function and any(scope_of(variable) is not function for variable in variables):
        raise Unsafe("the figure is kept in a variable outside its function", call)
    uses = (use for variable in variables for use in code.uses(variable))
    reads = [use for use in uses if not (is_stored(use) or is_within(use, *returns))]
    for read in reads:
        if not is_within(read, *blocks):
            raise Unsafe("the figure is used after the block that makes it", read)
    if node := way_out(code, reads, function):
        raise Unsafe("the figure is returned or kept, and may still be used", node)


def _has_figure(code: Code, node: ast.AST, made: list[ast.Call], stack: list[ast.AST]) -> bool:
    """Whether pyplot's current figure at this place was made by the block around it."""
    function = function_of(node)
    earlier = [m for m in made if source_of(m) is source_of(node) and line_of(m) <= line_of(node)]
    if own := [call for call in earlier if function_of(call) is function]:
        return is_within(node, *following(statement_of(max(own, key=line_of))))
    if not function:  # as the program starts, there is no figure to lose
        return not earlier and any(source_of(call) is source_of(node) for call in made)
    references = [] if function in stack else code.references(function)
    inner = [*stack, function]
    return bool(references) and all(
        call_of(r) and _has_figure(code, r, made, inner) for r in references
    )


def _closing(call: ast.Call) -> list[Change]:
    statement, variables = statement_of(call), _variables(call)
    aliases = {full: alias for alias, full in source_of(call).imports.items()}
    if not aliases.keys() & {_PYPLOT, "matplotlib"}:
        raise Unsafe("pyplot is not imported where the figure would be closed", call)
    close = (aliases.get(_PYPLOT) or f"{aliases['matplotlib']}.pyplot") + ".close"
    is_pair = last_name(call.func) in _MAKE - {"figure"}
    if variables and variables[0].id != "_":
        figure = variables[0].id + "[0]" * (is_pair and len(variables) == 1)
        return [Change("finally", statement, f"{close}({figure})")]
    name = unused_name("figure", call)
    closing = Change("finally", statement, f"{close}({name})")
    if variables:
        return [Change("expression", variables[0], name), closing]
    return [Change("assign", statement, f"{name}, _" if is_pair else name), closing]
