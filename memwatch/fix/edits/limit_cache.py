"""Give the `functools` cache of a pure function a limit."""

import ast

from memwatch.fix.edit import Cause, Change, Edit
from memwatch.fix.purity import check_repeatable
from memwatch.fix.source import Code, Function, Unsafe, last_name, source_of, text_of

LIMIT = 128
"""The default of `functools.lru_cache`."""


def derive(cause: Cause) -> Edit | None:
    holder, code = cause.leak.holder, cause.code
    if not holder or holder.library or holder.kind != "functools cache":
        return None
    name = next((link for link in holder.path[::-1] if not link.startswith("__")), "")
    cached = [
        (function, decorator)
        for function in code.named(name)
        if isinstance(function, Function)
        for decorator in function.decorator_list
        if _is_unlimited(code, decorator)
    ]
    cached = [each for each in cached if cause.allocates(each[0])] or cached
    if len(cached) != 1:
        return None
    function, decorator = cached[0]
    if decorator is not function.decorator_list[-1]:
        raise Unsafe(f"the cache of {name} also skips another decorator", decorator)
    check_repeatable(code, function, [])
    proof = f"{name} is pure, and no caller changes a result or uses its identity"
    description = f"limit the cache of {name} to {LIMIT} results"
    return Edit(description, _limited(code, decorator), proof, name, LIMIT)


def _is_unlimited(code: Code, decorator: ast.expr) -> bool:
    if isinstance(decorator, ast.Call):
        size = _size(decorator)
        is_none = isinstance(size, ast.Constant) and size.value is None
        return is_none and code.library_name(decorator.func) == "functools.lru_cache"
    return code.library_name(decorator) == "functools.cache"


def _size(call: ast.Call) -> ast.expr | None:
    return next(iter([*call.args, *(k.value for k in call.keywords if k.arg == "maxsize")]), None)


def _limited(code: Code, decorator: ast.expr) -> list[Change]:
    if isinstance(decorator, ast.Call):
        return [Change("expression", _size(decorator) or decorator, str(LIMIT))]
    limited = f"lru_cache(maxsize={LIMIT})"
    if isinstance(decorator, ast.Attribute):
        return [Change("expression", decorator, f"{text_of(decorator.value)}.{limited}")]
    changes, source = [Change("expression", decorator, limited)], source_of(decorator)
    if source.imports.get("lru_cache") == "functools.lru_cache":
        return changes
    name = last_name(decorator)
    is_still_used = sum(node.id == name for node in source.find(ast.Name)) > 1
    for statement in source.find(ast.ImportFrom):
        if statement.module == "functools" and "cache" in (a.name for a in statement.names):
            kept = [ast.unparse(a) for a in statement.names if a.name != "cache" or is_still_used]
            names = ", ".join(sorted([*kept, "lru_cache"]))
            changes.append(Change("replace", statement, f"from functools import {names}"))
    return changes
