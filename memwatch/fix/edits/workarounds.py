"""The work-arounds of the catalogue that change one call."""

import ast
import re

from memwatch.fix.edit import ORIGINAL, Cause, Change, Edit
from memwatch.fix.edits.pass_tensor import (
    check_tracing_has_no_effect,
    retraced_function,
    tracing_decorator,
)
from memwatch.fix.source import Unsafe, last_name, text_of


def reduce_retracing(cause: Cause) -> Edit | None:
    code, function = cause.code, retraced_function(cause)
    if not function or not any(re.search(r"from \w+ \(", each.detail) for each in cause.leak.grows):
        return None
    check_tracing_has_no_effect(code, function)
    for node in ast.walk(function):
        if (
            last_name(node) in ("shape", "get_shape", "len")
            and code.library_name(node) != "tensorflow.shape"
        ):
            raise Unsafe(f"{function.name} reads a shape while it is traced", node)
    decorator = tracing_decorator(code, function)
    assert decorator
    text = f"{ORIGINAL}(reduce_retracing=True)"
    if isinstance(decorator, ast.Call):
        kept = [text_of(k) for k in decorator.keywords if k.arg != "reduce_retracing"]
        text = f"{text_of(decorator.func)}({', '.join([*kept, 'reduce_retracing=True'])})"
    proof = f"{function.name} reads no shape, and does nothing else while it is traced"
    description = f"trace {function.name} once for all shapes"
    return Edit(description, [Change("expression", decorator, text)], proof)


def predict_on_batch(cause: Cause) -> Edit | None:
    if cause.known_as != "PredictLoop":
        return None
    changes = []
    for call in cause.find(ast.Call):
        match call:
            case ast.Call(ast.Attribute(model, "predict"), [batch], keywords):
                if [ast.unparse(k) for k in keywords] not in (["verbose=0"], ["verbose=False"]):
                    raise Unsafe("predict shows progress or has options, which would be lost", call)
                text = f"{text_of(model)}.predict_on_batch({text_of(batch)})"
                changes.append(Change("expression", call, text))
    return Edit(
        "call predict_on_batch, not predict", changes, "the call is silent and has no options"
    )


def numpy_function(cause: Cause) -> Edit | None:
    if cause.known_as != "PyFunction":
        return None
    code, changes = cause.code, []
    for call in cause.find(ast.Call):
        if code.library_name(call.func) == "tensorflow.py_function" and call.args:
            if not code.library_name(call.args[0]).startswith(("numpy.", "scipy.")):
                raise Unsafe("the function may need tensors, and would get arrays", call)
            if isinstance(call.func, ast.Attribute):
                text = f"{text_of(call.func.value)}.numpy_function"
                changes.append(Change("expression", call.func, text))
    proof = "the function is NumPy's or SciPy's, so it takes arrays and has no gradient"
    return Edit("call tf.numpy_function, not tf.py_function", changes, proof)


def print_tensors(cause: Cause) -> Edit | None:
    if cause.known_as != "PrintPythonValue":
        return None
    changes = [
        Change("expression", value, f"{text_of(call.func.value)}.convert_to_tensor({ORIGINAL})")
        for call in cause.find(ast.Call)
        if isinstance(call.func, ast.Attribute)
        and cause.code.library_name(call.func) == "tensorflow.print"
        for value in call.args
        if not isinstance(value, ast.Constant | ast.Starred)
    ]
    return Edit("pass tensors to tf.print", changes, "the values are only printed")
