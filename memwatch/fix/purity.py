"""Whether a call only computes a value, so that it may be left out or made again."""

import ast
import re

from memwatch.fix.flow import assigned_values, follow, is_identified, is_written, root_of, words
from memwatch.fix.source import (
    Code,
    Function,
    Unsafe,
    call_of,
    call_taking,
    enclosing_loop,
    function_of,
    is_stored,
    is_within,
    last_name,
    method_called_on,
    own_nodes,
    parent,
    scope_of,
    text_of,
)

_BUILTINS = words(
    "abs bin bool bytearray bytes chr complex divmod float format hash hex int isinstance len ord "
    "pow range repr round slice str ValueError TypeError KeyError RuntimeError"
)
_CONSUMING = words(
    "all any dict enumerate filter frozenset list map max min reversed set sorted sum tuple zip"
)
_LIBRARIES = re.compile(
    r"(math|cmath|re|string|textwrap|unicodedata|hashlib|base64|binascii|zlib|struct|statistics|"
    r"itertools|collections|fractions|decimal|json|urllib\.parse|numpy|scipy|torch|tensorflow|"
    r"jax)\..*|functools\.reduce|copy\.(deep)?copy|os\.path\.(join|basename|dirname|splitext)"
)
_IMPURE_IN_LIBRARIES = re.compile(
    r"rand|rng|seed|shuffle|normal$|multinomial|bernoulli|poisson|dropout|rrelu|gumbel|"
    r"load$|load[tz_]|save|"
    r"dump$|file|fromtxt|memmap|print|empty|\.set|\.get|\.(io|data|nn\.[A-Z]|keras|cuda|optim|"
    r"autograd|distributed|summary|hub|stats)|Variable|timestamp|copyto|\.put|_$|function|compile"
)
_METHODS = words(
    "lower upper strip lstrip rstrip split rsplit splitlines join replace startswith endswith "
    "format title casefold isdigit isalpha isalnum isspace zfill ljust rjust center removeprefix "
    "removesuffix capitalize hexdigest digest to_bytes bit_length copy most_common findall sub "
    "group groups item tolist numpy detach clone cpu to float double long astype reshape view "
    "flatten ravel squeeze unsqueeze transpose sum mean std var max min argmax argmin abs pow sqrt "
    "exp norm dot round clip clamp cumsum repeat tobytes any all size tanh sin cos"
)
_LOOK_UP = words("get keys values items find count index match search encode decode translate")
"""A text or a dict has these, but so does a queue, a model or a database's client."""
_SEEDED = words("numpy.random.default_rng numpy.random.RandomState random.Random")


def is_pure_call(code: Code, call: ast.Call) -> bool:
    """For a library's function or a method. The arguments are not looked at."""
    if any(keyword.arg in ("out", "inplace") for keyword in call.keywords):
        return False
    if name := code.library_name(call.func):
        is_known = _LIBRARIES.fullmatch(name) and not _IMPURE_IN_LIBRARIES.search(name)
        return name in _BUILTINS or name == "re.compile" or bool(is_known)
    if not isinstance(call.func, ast.Attribute) or code.definitions(call.func):
        return False
    if call.func.attr not in _LOOK_UP:
        return call.func.attr in _METHODS
    receiver = root_of(call.func.value)
    if not isinstance(receiver, ast.Name | ast.Attribute):
        return True
    values = assigned_values(code, receiver)
    calls = (each for value in values for each in ast.walk(value) if isinstance(each, ast.Call))
    is_plain = all(
        code.library_name(c.func) in _CONSUMING
        or (code.library_name(c.func) and is_pure_call(code, c))
        or last_name(c.func) in _METHODS
        for c in calls
    )
    is_argument = any(isinstance(use, ast.arg) for use in code.uses(receiver))
    return is_plain and (bool(values) or (is_argument and call.func.attr != "get"))


def check_repeatable(code: Code, function: Function, cache: list[ast.AST]) -> None:
    """Raises Unsafe unless no caller can tell a result that is computed again from a cached one.

    `cache` has the mentions of the function's own dict, if it has one.
    """
    _check_pure(code, function, cache, [])
    for node in own_nodes(function):
        is_lazy = isinstance(node, ast.GeneratorExp) or (
            isinstance(node, ast.Call)
            and re.match(
                r"(map|filter|zip|enumerate|reversed)$|itertools", code.library_name(node.func)
            )
        )
        if is_lazy and not isinstance(parent(node), ast.Call | ast.For | ast.comprehension):
            raise Unsafe(f"{function.name} may return an iterator, which is used up", node)
    for reference in code.references(function):
        if not call_of(reference) and method_called_on(reference) != "cache_clear":
            raise Unsafe(f"{function.name} is used other than by a call", reference)
    for node in follow(code, code.calls(function), "parts").nodes:
        if is_identified(node):
            raise Unsafe(f"the identity of a result of {function.name} is used", node)
        if is_written(node):
            raise Unsafe(f"a result of {function.name} may be changed", node)


def _check_pure(
    code: Code, function: Function, cache: list[ast.AST], stack: list[Function]
) -> None:
    def refuse(reason: str, node: ast.AST) -> Unsafe:
        return Unsafe(f"{(stack or [function])[0].name} is not shown to be pure: {reason}", node)

    if function in stack:
        raise refuse("it calls itself, and may need its whole cache", function)
    if stack and any("cache" not in ast.unparse(each) for each in function.decorator_list):
        raise refuse(f"{function.name} has a decorator", function)
    for node in (node for statement in function.body for node in ast.walk(statement)):
        if node in cache:
            continue
        if isinstance(node, ast.Global | ast.Nonlocal | ast.Yield | ast.YieldFrom | ast.Await):
            raise refuse("it keeps state between calls", node)
        if isinstance(node, ast.Name) and call_taking(node):  # as in `sorted(words, key=rank)`
            for given in (each for each in code.definitions(node) if isinstance(each, Function)):
                _check_pure(code, given, [], [*stack, function])
        if isinstance(node, ast.Call):
            callees = code.definitions(node.func)
            for callee in callees:
                if not isinstance(callee, Function):
                    raise refuse(f"it makes a new {callee.name}", node)
                _check_pure(code, callee, [], [*stack, function])
            if not (callees or is_pure_call(code, node) or _is_local_call(code, node, function)):
                raise refuse(f"it calls {text_of(node.func)}", node)
        is_variable = isinstance(node, ast.Name | ast.Attribute) and not call_of(node)
        if is_variable and _may_change(code, node, function):
            raise refuse(f"{text_of(node)} may change", node)


def _is_local_call(code: Code, call: ast.Call, function: Function) -> bool:
    """Whether it works only on what the function itself has made."""
    name = code.library_name(call.func)
    if name:
        seeds = [a for a in call.args if not (isinstance(a, ast.Constant) and a.value is None)]
        return name in _CONSUMING or (name in _SEEDED and bool(seeds))
    if not isinstance(call.func, ast.Attribute):
        return False
    receiver = call.func.value
    if isinstance(receiver, ast.Call):
        return code.library_name(receiver.func) in _SEEDED
    return _is_made_in(code, root_of(receiver), function)


def _is_made_in(code: Code, variable: ast.AST, function: Function) -> bool:
    if not isinstance(variable, ast.Name) or not is_within(scope_of(variable), function):
        return False
    values = assigned_values(code, variable)
    is_parameter = any(isinstance(use, ast.arg) for use in code.uses(variable))
    is_borrowed = any(
        isinstance(value, ast.Name | ast.Attribute | ast.Subscript | ast.IfExp | ast.BoolOp)
        or (isinstance(value, ast.Call) and last_name(value.func) == "get")
        for value in values
    )
    return bool(values) and not (is_parameter or is_borrowed)


def _may_change(code: Code, node: ast.AST, function: Function) -> bool:
    """Whether the function changes what is not its own, or reads what other code changes."""
    if name := code.library_name(node):
        return name.startswith(("os.environ", "sys."))
    if isinstance(node, ast.Name) and is_within(scope_of(node), function):
        is_rebound = isinstance(parent(node), ast.AugAssign)
        return is_written(node) and not is_rebound and not _is_made_in(code, node, function)
    uses = code.uses(node)
    stores = [use for use in uses if is_stored(use)]
    if isinstance(node, ast.Name) and len(stores) > 1:
        return True
    for store in stores:
        setter = function_of(store)
        is_set_up = not setter or setter.name == "__init__" or setter is scope_of(store)
        repeats = isinstance(parent(store), ast.For | ast.AugAssign) or enclosing_loop(store)
        if repeats or not is_set_up or (not setter and isinstance(store, ast.Attribute)):
            return True
    if any(map(_has_state, assigned_values(code, node))):
        return True
    return any(is_written(use) for use in follow(code, uses, "parts").nodes)


def _has_state(value: ast.expr) -> bool:
    """An iterator changes when it is read, and a model's weights when it is trained."""
    called = (ast.unparse(node) for node in ast.walk(value) if isinstance(node, ast.Call))
    pattern = r"\b(iter|open|count|cycle|Variable|Parameter|requires_grad_?|nn|keras)\b"
    return isinstance(value, ast.GeneratorExp) or any(re.search(pattern, each) for each in called)
