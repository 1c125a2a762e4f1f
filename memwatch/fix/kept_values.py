"""The expressions that give a container its arrays or tensors. The source shows no types."""

import ast

from memwatch.fix.container import Container
from memwatch.fix.edit import Cause
from memwatch.fix.flow import assigned_values, words
from memwatch.fix.source import Code, arguments_of, function_of, last_name, parent

_GIVE_NO_ARRAYS = words("float int str len round range next bool time datetime os uuid random math")
_DEEPEST = 3


def kept_values(cause: Cause, container: Container) -> list[ast.expr]:
    """A write far from the lines that allocate may add another type, so it is left out."""
    writes = container.writes
    near = [write for write in writes if function_of(write.statement) in cause.functions]
    values = [value for write in near or writes for value in write.values]
    leaves = [leaf for value in values for leaf in _leaves(cause.code, value)]
    return [leaf for leaf in leaves if not is_plain(cause.code, leaf, container)]


def is_plain(code: Code, value: ast.AST, container: Container, depth: int = 0) -> bool:
    """Whether it is surely a number, a text or another plain value."""
    match value:
        case ast.Constant() | ast.JoinedStr() | ast.Compare() | ast.Lambda() | ast.Starred():
            return True
        case ast.Call(function):
            home = code.library_name(function).partition(".")[0]
            return home in _GIVE_NO_ARRAYS or last_name(function) in ("item", "tolist", "size")
        case ast.BinOp(left, _, right):
            return all(is_plain(code, side, container, depth) for side in (left, right))
        case ast.Name() | ast.Attribute() if depth < _DEEPEST and value not in container.uses:
            given = assigned_values(code, value)
            for use in code.uses(value):
                match parent(use), parent(parent(use)):
                    case ((ast.AugAssign(target, _, more) | ast.For(target, more)), _) if (
                        target is use
                    ):
                        given.append(more)
                    case ast.Tuple([first, *_]), ast.For(_, ast.Call(ast.Name("enumerate"))) if (
                        first is use
                    ):
                        return True
            return bool(given) and all(is_plain(code, each, container, depth + 1) for each in given)
    return False


def _leaves(code: Code, value: ast.expr) -> list[ast.expr]:
    """The items of a tuple, a dict or a record that is made on the spot, or else the value."""
    match value:
        case ast.Tuple(items) | ast.List(items) | ast.Dict(_, items):
            pass
        case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
            items = [item]
        case ast.Call(function) if _makes_a_record(code, function):
            items = arguments_of(value)
        case ast.Name() if len(code.uses(value)) == 2:  # it is made only to be kept
            items = [v for v in assigned_values(code, value) if isinstance(v, ast.Dict | ast.Tuple)]
        case _:
            items = []
    return [leaf for item in items for leaf in _leaves(code, item)] or [value]


def _makes_a_record(code: Code, function: ast.expr) -> bool:
    is_class = any(isinstance(each, ast.ClassDef) for each in code.definitions(function))
    return is_class or code.library_name(function) == "dict"
