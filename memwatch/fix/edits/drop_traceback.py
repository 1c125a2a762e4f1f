"""Keep an exception without its traceback, which holds every frame and its locals."""

import ast
import re

from memwatch.fix.container import find_container
from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.flow import follow
from memwatch.fix.hidden_reads import check_no_reflection
from memwatch.fix.kept_values import kept_values
from memwatch.fix.source import Unsafe, call_taking, enclosing, following, last_name, parent


def derive(cause: Cause) -> Edit | None:
    if "traceback" not in cause.leak.keeps or not (container := find_container(cause)):
        return None
    code, name, changes = cause.code, container.name, []
    flow = follow(code, container.uses, "parts", container.depth + 1)
    for node in [*flow.nodes, *flow.around]:
        above, call = parent(node), call_taking(node)
        taker = f"{code.library_name(call.func)} {ast.unparse(call)}" if call else last_name(above)
        needs = re.search("traceback|exc_info|Group|__cause__|__context__", taker)
        if needs or isinstance(above, ast.Raise) or node in flow.exits:
            raise Unsafe(f"the program may need the tracebacks in {name}", node)
    check_no_reflection(cause, container)
    for value in kept_values(cause, container):
        handler = enclosing(value, ast.ExceptHandler)
        if handler and handler.name == last_name(value):
            last = handler.body[-1]
            later = [each for each in ast.walk(handler) if isinstance(each, ast.Raise)]
            if later or any(
                isinstance(n, ast.Call)
                for s in following(enclosing(value, ast.stmt) or last)
                for n in ast.walk(s)
            ):
                raise Unsafe("the traceback may be used after the error is kept", value)
            changes.append(Change("expression", value, f"{ORIGINAL}.with_traceback(None)"))
    proof = f"nothing raises an error from {name} again, or reads its traceback"
    return Edit(f"keep the errors in {name} without their tracebacks", changes, proof)
