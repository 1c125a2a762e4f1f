"""The whole numbers that an expression can be, as far as the source shows."""

import ast
import itertools
import operator

from memwatch.fix.flow import assigned_values
from memwatch.fix.source import (
    Code,
    argument_for,
    default_of,
    function_of,
    is_field,
    is_stored,
    parent,
)

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DEEPEST = 6


def possible_values(code: Code, node: ast.AST | None, depth: int = 0) -> set[int]:
    """It is empty if they are not known."""
    match node:
        case ast.Constant(int(number)):
            return {number}
        case ast.UnaryOp(ast.USub(), operand):
            return {-number for number in possible_values(code, operand, depth)}
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            sides = (possible_values(code, side, depth) for side in (left, right))
            return set(itertools.starmap(_OPERATORS[type(sign)], itertools.product(*sides)))
        case ast.Name() | ast.Attribute() if depth < _DEEPEST:
            each = [possible_values(code, value, depth + 1) for value in _given(code, node)]
            return set().union(*each) if all(each) else set()
    return set()


def _given(code: Code, variable: ast.AST) -> list[ast.expr | None]:
    """What the one place that sets a variable can give it."""
    match [use for use in code.uses(variable) if is_stored(use) or isinstance(use, ast.arg)]:
        case [ast.arg() as parameter] if function := function_of(parameter):
            calls = code.calls(function)
            if len(calls) == len(code.references(function)):
                return [argument_for(call, parameter) or default_of(parameter) for call in calls]
        # A dataclass may be given another value for its field.
        case [target] if not (is_field(target) and isinstance(parent(target), ast.AnnAssign)):
            return [*assigned_values(code, variable)]
    return []
