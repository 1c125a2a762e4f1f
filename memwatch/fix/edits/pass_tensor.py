"""Pass a tensor where a Python number makes a `tf.function` trace again."""

import ast
import re

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.flow import assigned_values, is_written
from memwatch.fix.source import (
    Code,
    Function,
    Unsafe,
    ancestors,
    argument_for,
    call_taking,
    is_stored,
    is_within,
    last_name,
    parent,
    scope_of,
    signature,
    source_of,
    text_of,
)

_CHANGED = re.compile(r"argument (\w+) changed from Python (int|float)")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv)


def derive(cause: Cause) -> Edit | None:
    code, function = cause.code, retraced_function(cause)
    changed = dict(pair for each in cause.leak.grows for pair in _CHANGED.findall(each.detail))
    parameters = [p for p in signature(function) if p.arg in changed] if function else []
    if not (function and parameters):
        return None
    check_tracing_has_no_effect(code, function)
    changes = []
    for parameter in parameters:
        uses = [use for use in code.uses(parameter) if use is not parameter]
        numbers = dict.fromkeys(_python_arithmetic(code, use, parameters) for use in uses)
        casts = [cast for number in numbers if (cast := _cast(code, number, function))]
        # Python works with 64 bits and rounds once, when the number meets a tensor. To get the
        # same result to the last bit, the graph has to do so too.
        is_exact = (
            all(isinstance(n, ast.Name) for n in numbers) and changed[parameter.arg] == "float"
        )
        is_exact = is_exact or not casts
        changes += [] if is_exact else casts
        for call in code.calls(function):
            argument = argument_for(call, parameter)
            if argument and (cause.allocates(call) or not is_exact):
                tf = _tensorflow(call)
                dtype = "" if is_exact else f", {tf}.float64"
                changes.append(Change("expression", argument, f"{tf}.constant({ORIGINAL}{dtype})"))
    names = " and ".join(parameter.arg for parameter in parameters)
    proof = f"{function.name} only computes with {names}, and does nothing else while it is traced"
    return Edit(f"pass {names} to {function.name} as a tensor", changes, proof)


def retraced_function(cause: Cause) -> Function | None:
    holder = cause.leak.holder
    if cause.known_as != "Retracing" or not holder:
        return None
    names = [
        *holder.path[-1:],
        *(each.what.rpartition(" ")[2].rpartition(".")[2] for each in cause.leak.grows),
    ]
    found = {
        function
        for name in names
        for function in cause.code.named(name)
        if isinstance(function, Function) and tracing_decorator(cause.code, function)
    }
    return found.pop() if len(found) == 1 else None


def tracing_decorator(code: Code, function: Function) -> ast.expr | None:
    decorators = function.decorator_list
    named = (
        d for d in decorators if code.library_name(getattr(d, "func", d)) == "tensorflow.function"
    )
    return next(named, None)


def check_tracing_has_no_effect(
    code: Code, function: Function, seen: tuple[ast.AST, ...] = ()
) -> None:
    """Python code in the body runs on each trace, and so would no longer run on each call."""
    for node in (node for statement in function.body for node in ast.walk(statement)):
        if isinstance(node, ast.Call):
            name = code.library_name(node.func)
            is_graph = (
                name.startswith(("tensorflow.", "keras.", "math.")) and ".random." not in name
            )
            is_plain = name in (
                "zip",
                "len",
                "range",
                "enumerate",
                "sum",
                "list",
                "tuple",
                "isinstance",
            )
            if name and not (is_graph or is_plain):
                raise Unsafe(f"{function.name} calls {text_of(node.func)} on each trace", node)
            for callee in code.definitions(node.func):
                if isinstance(callee, Function) and callee not in (*seen, function):
                    check_tracing_has_no_effect(code, callee, (*seen, function))
        elif isinstance(node, ast.Name | ast.Attribute) and not code.library_name(node):
            if isinstance(node, ast.Name) and is_within(scope_of(node), function):
                continue
            stores = [use for use in code.uses(node) if is_stored(use)]
            rebinds = [
                s
                for s in stores
                if (f := _setter(s)) and f != "__init__" and not isinstance(scope_of(s), Function)
            ]
            is_assigned = last_name(parent(node)).startswith("assign")
            if rebinds or is_stored(node) or (is_written(node) and not is_assigned):
                raise Unsafe(
                    f"each trace of {function.name} reads or changes {text_of(node)}", node
                )


def _setter(store: ast.AST) -> str:
    found = (a for a in ancestors(store) if isinstance(a, Function | ast.For | ast.While))
    return next((getattr(each, "name", "loop") for each in found), "")


def _python_arithmetic(code: Code, use: ast.AST, parameters: list[ast.arg]) -> ast.AST:
    """The largest expression around a use that Python works out alone, such as `1 - rate`."""

    def is_number(node: ast.AST) -> bool:
        match node:
            case ast.Constant(int() | float()):
                return True
            case ast.BinOp(left, operator, right):
                return isinstance(operator, _ARITHMETIC) and is_number(left) and is_number(right)
            case ast.UnaryOp(ast.USub(), operand):
                return is_number(operand)
            case ast.Name(name) if name not in (each.arg for each in parameters):
                values = assigned_values(code, node)
                return bool(values) and all(isinstance(value, ast.Constant) for value in values)
        return isinstance(node, ast.Name)

    while isinstance(parent(use), ast.expr) and is_number(parent(use)):
        use = parent(use)
    return use


def _cast(code: Code, number: ast.AST, function: Function) -> Change | None:
    """What turns it into the type of the tensor that it meets. An op's argument needs nothing."""
    above, call, tf = parent(number), call_taking(number), _tensorflow(number)
    if call and isinstance(number, ast.Name):
        if code.library_name(call.func).startswith("tensorflow.") or last_name(
            call.func
        ).startswith("assign"):
            return None
    elif isinstance(above, ast.BinOp | ast.AugAssign) or call:
        other = next(
            (n for n in ast.iter_child_nodes(above) if isinstance(n, ast.Name) and n is not number),
            None,
        )
        dtype = f"{other.id}.dtype" if other and not call else f"{tf}.float32"
        return Change("expression", number, f"{tf}.cast({ORIGINAL}, {dtype})")
    raise Unsafe(f"{function.name} uses `{text_of(number)}` as a Python value", number)


def _tensorflow(near: ast.AST) -> str:
    for alias, full in source_of(near).imports.items():
        if full == "tensorflow":
            return alias
    raise Unsafe("tensorflow is not imported in the file of the call", near)
