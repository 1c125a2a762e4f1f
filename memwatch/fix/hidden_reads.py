"""The ways in which a program can depend on a container's items without naming the container."""

import ast
import re

from memwatch.fix.container import Container, Write
from memwatch.fix.edit import Cause
from memwatch.fix.flow import assigned_values, follow, is_identified, root_of, words
from memwatch.fix.source import (
    Code,
    Source,
    Unsafe,
    call_of,
    call_taking,
    enclosing,
    function_of,
    is_stored,
    last_name,
    names_in,
    parent,
    scope_of,
    source_of,
)

_CONSTRUCTORS = words(
    "list dict set bytearray collections.deque collections.defaultdict collections.OrderedDict "
    "collections.Counter array.array queue.Queue queue.SimpleQueue io.StringIO "
    "numpy.empty numpy.zeros numpy.array torch.empty torch.zeros torch.tensor tensorflow.zeros"
)
_SEE_EVERY_NAME = words(
    "eval exec sys.modules sys._getframe inspect.currentframe inspect.stack gc.get_objects "
    "gc.get_referrers gc.get_referents importlib.import_module __import__"
)
_INSIDES = words(
    "__globals__ f_globals f_locals __closure__ __defaults__ __kwdefaults__ getclosurevars"
)
_SEE_EVERY_ATTRIBUTE = re.compile(
    r"vars|getattr|getmembers|attrgetter|asdict|astuple|dump.*|.*save.*|.*serializ.*|getsizeof"
)
_ACT_WHEN_FREED = re.compile(
    r"weakref|Weak[A-Z]|__del__|\bid\b|Temporary|mkdtemp|create_task|ensure_future|\bTask\b|Future|"
    r"ctypes|CFUNCTYPE|data_ptr|\bopen\b|Popen|socket|mmap|SharedMemory|TextIOWrapper"
)


def check_only_named_uses(cause: Cause, container: Container) -> None:
    """Raises Unsafe unless the container's uses in the source are all that can see its items."""
    code, name = cause.code, container.name
    if not container.bindings:
        raise Unsafe(f"the project does not make {name}, so other code may read it")
    for target, value in container.bindings:
        if not _is_new(code, value, container.depth if last_name(target) else 0):
            raise Unsafe(f"{name} may have another name too, since it gets its value", target)
    if any(write.how == "nested" for write in container.writes):
        for write in container.writes:
            if write.how != "nested" and not all(_is_new(code, v, 0) for v in write.values):
                raise Unsafe(f"an item of {name} may have another name too", write.statement)
    check_no_reflection(cause, container)
    _check_lifetimes(cause, container)


def check_no_reflection(cause: Cause, container: Container) -> None:
    """Raises Unsafe if the project may reach the container without writing its name as code."""
    code, name = cause.code, container.name
    homes = {source_of(target) for target, _ in container.bindings}
    for source in code.files.values():
        if source in homes or any(
            re.search(rf"\b{re.escape(home.module)}\b", source.text) for home in homes
        ):
            _check_reflection(code, source, container, homes)
    for source in code.mentioning(name):
        _check_strings(source, name)
    if any(isinstance(use, ast.Attribute) for use in container.uses):
        _check_owners(cause, container)


def own_writes(cause: Cause, container: Container) -> list[Write]:
    """Without those to another object's attribute of the same name, which a library may read."""
    classes = {enclosing(target, ast.ClassDef) for target, _ in container.bindings}
    known = {
        *(cause.leak.holder.path if cause.leak.holder else ()),
        *map(last_name, filter(None, classes)),
    }

    def is_own(write: Write) -> bool:
        variable = root_of(write.container)
        if cause.allocates(write.statement) or not isinstance(variable, ast.Attribute):
            return True
        if last_name(variable.value) in ("self", "cls"):
            return enclosing(variable, ast.ClassDef) in classes
        return last_name(variable.value) in known

    return list(filter(is_own, container.writes))


def _is_new(code: Code, value: ast.expr | None, depth: int) -> bool:
    """Whether it makes a plain container, to which nothing else refers."""
    match value:
        case ast.Constant():
            return True
        case ast.List(items) | ast.Set(items) | ast.Dict(_, items):
            return not depth or all(_is_new(code, item, depth - 1) for item in items)
        case ast.ListComp(item) | ast.SetComp(item) | ast.DictComp(_, item):
            return not depth or _is_new(code, item, depth - 1)
        case ast.Call(function, args, keywords):
            name = code.library_name(function)
            given = [*args, *(keyword.value for keyword in keywords)]
            if name == "dataclasses.field":
                factories = (k.value for k in keywords if k.arg == "default_factory")
                return any(code.library_name(each) in _CONSTRUCTORS for each in factories)
            if name == "collections.defaultdict":
                return all(code.library_name(a) in {*_CONSTRUCTORS, "int", "float"} for a in given)
            return name in _CONSTRUCTORS and not (depth and given)
    return False


def _check_reflection(code: Code, source: Source, container: Container, homes: set[Source]) -> None:
    scopes = {scope_of(use) for use in container.uses if isinstance(use, ast.Name)}
    if any(full.endswith((f".{container.name}", ".*")) for full in source.imports.values()):
        scopes.add(source.nodes[0])
    is_global = any(isinstance(scope, ast.Module) for scope in scopes)
    for node in filter(last_name, source.find(ast.expr)):
        name, call = code.library_name(node), call_of(node)
        if name == "globals" or (name in ("locals", "vars") and call and not call.args):
            sees = ((name != "globals" and function_of(node)) or source.nodes[0]) in scopes
        else:
            sees = name in _SEE_EVERY_NAME or last_name(node) in _INSIDES
            sees |= is_global and node not in container.uses and _is_whole_module(node, homes)
        if sees:
            raise Unsafe(f"{container.name} may be read through `{ast.unparse(node)}`", node)


def _is_whole_module(node: ast.AST, homes: set[Source]) -> bool:
    """Whether it is one of these modules, and is used other than for one of its names."""
    source, above = source_of(node), parent(node)
    full = source.imports.get(last_name(node), "")
    if isinstance(node, ast.Attribute):
        full = node.attr if ast.unparse(node).partition(".")[0] in source.imports else ""
    is_home = full.rpartition(".")[2] in {"__main__", *(home.module for home in homes)} - {""}
    is_whole = not isinstance(above, ast.Attribute) or above.attr == "__dict__"
    return is_home and is_whole and not call_of(node)


def _check_strings(source: Source, name: str) -> None:
    """For `getattr`, `__all__`, `attrgetter` and templates."""
    if not source.nodes and re.search(rf"\b{name}\b", source.text):
        raise Unsafe(f"{source.name} mentions {name}, and cannot be parsed as Python")
    pattern = re.compile(rf"^(\w+\.)*{name}(\.\w+)*$|\{{[^{{}}]*\.{name}\b")
    for node in source.find(ast.Constant):
        above, call = parent(node), call_taking(node)
        is_key = isinstance(above, ast.Dict | ast.Subscript | ast.JoinedStr)
        is_label = call and not re.search("attr|format|getter", last_name(call.func))
        is_slot = "__slots__" in names_in(enclosing(node, ast.Assign) or node)
        is_match = isinstance(node.value, str) and pattern.search(node.value)
        if is_match and not (is_key or is_label or is_slot):
            raise Unsafe(f"{name} may be read through its name in a string", node)
    for pattern_node in source.find(ast.MatchClass):
        if name in pattern_node.kwd_attrs:
            raise Unsafe(f"{name} is read", pattern_node)


def _check_owners(cause: Cause, container: Container) -> None:
    """The object that has the attribute must not be saved, printed or searched as a whole."""
    code, name = cause.code, container.name
    classes = {c for target, _ in container.bindings if (c := enclosing(target, ast.ClassDef))}
    # A dataclass and its like show their fields when they are printed, compared or unpacked.
    bases = (last_name(base) for each in classes for base in each.bases)
    is_record = not classes or any(each.decorator_list for each in classes)
    is_record |= any(re.search("Tuple|^BaseModel|Struct|Namespace", base) for base in bases)
    if is_record and any(_may_set(c, call, name) for c in classes for call in code.calls(c)):
        raise Unsafe(f"{name} may be given to its class, and so have another name")
    owners = _owners(cause, container, classes)
    flow = follow(code, owners, "object")
    for node in () if is_record else flow.nodes:  # what has it as an attribute is saved with it
        if isinstance(node, ast.Attribute) and is_stored(node) and last_name(node.value):
            outer = enclosing(node, ast.ClassDef)
            owners += [*code.uses(node.value), *(code.calls(outer) if outer else ())]
    flow = follow(code, owners, "object")
    for node in [*flow.nodes, *flow.around]:
        above, call = parent(node), call_taking(node)
        match call:
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(), *_]):
                continue
        is_seen = last_name(above) in ("__dict__", "__getstate__", "__reduce__", "__getattribute__")
        is_seen |= bool(call and _SEE_EVERY_ATTRIBUTE.fullmatch(last_name(call.func)))
        if is_record and not call_of(node) and not is_stored(node):
            is_seen |= node in flow.exits or bool(call and not code.definitions(call.func))
            is_seen |= isinstance(above, ast.FormattedValue | ast.Compare | ast.BinOp)
        if is_seen:
            raise Unsafe(f"the object that has {name} is read as a whole", node)


def _owners(cause: Cause, container: Container, classes: set[ast.ClassDef]) -> list[ast.AST]:
    """The expressions that may be the object with the attribute, or one that holds that object."""
    code, holder = cause.code, cause.leak.holder
    owners: list[ast.AST] = [use for each in classes for use in code.references(each)]
    bases = (found for each in classes for base in each.bases for found in code.definitions(base))
    for each in {*classes, *bases, *map(parent, owners)}:
        if isinstance(each, ast.ClassDef):
            owners += [node for node in ast.walk(each) if last_name(node) in ("self", "cls")]
            owners += code.calls(each)
    for use in container.uses:
        if isinstance(use, ast.Attribute) and last_name(use.value):
            owners += code.uses(use.value)
    links = holder.path[1 : -1 - container.depth] if holder else []
    return owners + [
        node for link in links for node in code.named(link) if isinstance(node, ast.expr)
    ]


def _may_set(record: ast.ClassDef, call: ast.Call, name: str) -> bool:
    fields = [last_name(each.target) for each in record.body if isinstance(each, ast.AnnAssign)]
    return name in fields[: len(call.args)] or name in [keyword.arg for keyword in call.keywords]


def _check_lifetimes(cause: Cause, container: Container) -> None:
    """A container that is never read may still be there to keep its items alive."""
    code = cause.code
    values = [value for write in container.writes for value in write.values]
    variables = [n for value in values for n in ast.walk(value) if isinstance(n, ast.Name)]
    values += [value for variable in variables for value in assigned_values(code, variable)]
    called = [node.func for v in values for node in ast.walk(v) if isinstance(node, ast.Call)]
    definitions = [each for function in called for each in code.definitions(function)]
    calls = [n.func for d in definitions for n in ast.walk(d) if isinstance(n, ast.Call)]
    evidence = [*map(ast.unparse, [*called, *calls]), *(each.what for each in cause.leak.grows)]
    classes = [
        each for grower in cause.leak.grows for each in code.named(grower.what.rpartition(".")[2])
    ]
    evidence += names_in(*definitions, *classes) & {"__del__"}
    takers = [use for variable in variables for use in code.uses(variable)]
    evidence += [ast.unparse(call.func) for use in takers if (call := call_taking(use))]
    evidence += [last_name(parent(use)) for use in takers if is_identified(use)]
    sources = {*cause.sources, *map(source_of, [*container.uses, *definitions])}
    evidence += [full for s in sources for full in s.imports.values() if full.startswith("weakref")]
    if found := next(filter(None, map(_ACT_WHEN_FREED.search, evidence)), None):
        raise Unsafe(f"{container.name} may be there to keep its items alive (`{found[0]}`)")
