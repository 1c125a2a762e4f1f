"""The project's source as syntax trees, and which of its names are the same variable."""

import ast
import builtins
import functools
import importlib.util
import warnings
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import TypeVar

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Node = TypeVar("Node", bound=ast.AST)


class Unsafe(Exception):
    """The source does not show that an edit is harmless. The message says why."""

    def __init__(self, reason: str, node: ast.AST | None = None) -> None:
        super().__init__(f"{reason} at {place(node)}" if node else reason)


class Source:
    """One file. It is parsed only if a search needs it."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self.content = name, content
        path = PurePosixPath(name)
        self.module = path.parent.name if path.stem == "__init__" else path.stem

    @functools.cached_property
    def text(self) -> str:
        try:
            return importlib.util.decode_source(self.content)
        except (SyntaxError, ValueError):
            return self.content.decode("latin-1")

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """The module comes first. A file that is not valid Python has none."""
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(self.text)))
        except (SyntaxError, ValueError, RecursionError):
            return []
        for node in nodes:
            vars(node)["source"] = self
            for child in ast.iter_child_nodes(node):
                vars(child)["parent"] = node
        return nodes

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """The full name of each imported name. That of a relative import starts with a dot."""
        found = {}
        for node in self.nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                home = "." * node.level + (node.module or "")
                found |= {a.asname or a.name: f"{home}.{a.name}" for a in node.names}
        return found

    @functools.cached_property
    def by_name(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = {}
        for node in self.nodes:
            found.setdefault(last_name(node), []).append(node)
        return found

    def find(self, kind: type[Node]) -> list[Node]:
        return [node for node in self.nodes if isinstance(node, kind)]


class Code:
    """All the project's files. Without types, a search by name finds too much, never too little."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.files = {name: Source(name, content) for name, content in contents.items()}
        self._modules = {"", "__main__"} | {
            part for name in contents for part in PurePosixPath(name).with_suffix("").parts
        }
        self._named: dict[str, list[ast.AST]] = {}
        self._uses: dict[tuple[ast.AST | None, str], list[ast.AST]] = {}

    def mentioning(self, word: str) -> list[Source]:
        return [source for source in self.files.values() if word in source.text]

    def named(self, name: str) -> list[ast.AST]:
        """Every variable, attribute, parameter and definition with this name."""
        if name not in self._named:
            sources = self.mentioning(name) if name else []
            self._named[name] = [
                node for source in sources for node in source.by_name.get(name, ())
            ]
        return self._named[name]

    def library_name(self, node: ast.AST) -> str:
        """Such as "numpy.random.rand" or "len". It is empty for what the project defines."""
        if isinstance(node, ast.Attribute):
            owner = self.library_name(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        scope = scope_of(node)
        if node.id in _bound_in(scope):
            return ""
        if full := source_of(node).imports.get(node.id):
            return "" if full.partition(".")[0] in self._modules else full
        return node.id if hasattr(builtins, node.id) else ""

    def uses(self, node: ast.AST) -> list[ast.AST]:
        """Every mention of what may be the same variable or attribute."""
        scope = None if isinstance(node, ast.Attribute) else scope_of(node)
        key = (None if isinstance(scope, ast.ClassDef) else scope, last_name(node))
        if key not in self._uses:
            self._uses[key] = self._find_uses(*key)
        return list(self._uses[key])

    def _find_uses(self, scope: ast.AST | None, name: str) -> list[ast.AST]:
        if scope is None:
            attributes = (
                use for use in self.named(name) if isinstance(use, ast.Attribute) or is_field(use)
            )
            return [use for use in attributes if not self.library_name(use)]
        if isinstance(scope, ast.Module):
            return self._uses_of_global(source_of(scope), name)
        variables = (use for use in ast.walk(scope) if isinstance(use, ast.Name | ast.arg))
        return [use for use in variables if last_name(use) == name and scope_of(use) is scope]

    def definitions(self, node: ast.AST) -> list[Function | ast.ClassDef]:
        """The project's functions and classes that a name may stand for."""
        if self.library_name(node):
            return []
        name = last_name(node)
        imported = source_of(node).imports.get(name, "") if isinstance(node, ast.Name) else ""
        named = self.named(imported.rpartition(".")[2] or name)
        found = [each for each in named if isinstance(each, Function | ast.ClassDef)]
        if isinstance(node, ast.Name) and not imported:
            scope = scope_of(node)
            if name in _bound_in(scope):
                return [each for each in found if scope_of(each) is scope]
        return found

    def references(self, function: Function | ast.ClassDef) -> list[ast.expr]:
        if function.name == "__init__" and isinstance(owner := parent(function), ast.ClassDef):
            function = owner
        uses = (use for use in self.uses(function) if isinstance(use, ast.Name | ast.Attribute))
        return [use for use in uses if isinstance(use.ctx, ast.Load)]

    def calls(self, function: Function | ast.ClassDef) -> list[ast.Call]:
        return [call for use in self.references(function) if (call := call_of(use))]

    def parameters(self, argument: ast.AST) -> list[ast.arg]:
        """The parameters of the project's functions that may receive an argument of a call."""
        call = enclosing(argument, ast.Call)
        assert call
        found = []
        for each in self.definitions(call.func):
            inits = (n for n in each.body if isinstance(n, Function) and n.name == "__init__")
            for function in inits if isinstance(each, ast.ClassDef) else [each]:
                named = [p for p in signature(function) if argument_for(call, p) is argument]
                found += named or signature(function)  # it is among *args or **kwargs
        return found

    def _uses_of_global(self, home: Source, name: str) -> list[ast.AST]:
        linked = [(home, name)]
        for source, known_as in linked:  # it grows while it is read
            origin, _, there = source.imports.get(known_as, "").rpartition(".")
            module = origin.rpartition(".")[2]
            found = [(s, there) for s in self.files.values() if there and s.module == module]
            for other in self.mentioning(known_as) if known_as else ():
                found += [
                    (other, known_as if alias == "*" else alias)
                    for alias, full in other.imports.items()
                    if full.rpartition(".")[2] in (known_as, "*")
                    and (full.partition(".")[0] in self._modules)
                ]
            linked += [link for link in dict.fromkeys(found) if link not in linked]
        uses: dict[ast.AST, None] = {}
        for source, known_as in linked:
            for use in self.named(known_as):
                if isinstance(use, ast.Name) and source_of(use) is source:
                    is_same = isinstance(scope_of(use), ast.Module | ast.ClassDef)
                else:
                    is_same = (
                        isinstance(use, ast.Attribute)
                        and (source_of(use) is not source or last_name(use.value) in source.imports)
                        and last_name(use.value) not in ("self", "cls")
                        and not self.library_name(use)
                    )
                if is_same:
                    uses[use] = None
        return list(uses)


def parent(node: ast.AST) -> ast.AST:
    found: ast.AST = vars(node).get("parent", node)
    return found


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while not isinstance(node, ast.Module):
        node = parent(node)
        yield node


def enclosing(node: ast.AST, kind: type[Node]) -> Node | None:
    return next((each for each in ancestors(node) if isinstance(each, kind)), None)


def function_of(node: ast.AST) -> Function | None:
    return next((each for each in ancestors(node) if isinstance(each, Function)), None)


def statement_of(node: ast.AST) -> ast.stmt:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


def is_within(node: ast.AST, *tops: ast.AST) -> bool:
    return any(each in tops for each in (node, *ancestors(node)))


def enclosing_loop(node: ast.AST) -> ast.For | ast.While | None:
    """The innermost one in the node's own function."""
    loops = (each for each in ancestors(node) if isinstance(each, ast.For | ast.While))
    return next((loop for loop in loops if function_of(loop) is function_of(node)), None)


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def following(statement: ast.stmt) -> list[ast.stmt]:
    """The statements after it in its block."""
    blocks = (value for _, value in ast.iter_fields(parent(statement)) if isinstance(value, list))
    block = next(block for block in blocks if statement in block)
    return block[block.index(statement) + 1 :]


def source_of(node: ast.AST) -> Source:
    found: Source = vars(node)["source"]
    return found


def line_of(node: ast.AST) -> int:
    return int(getattr(node, "lineno", 1))


def place(node: ast.AST) -> str:
    return f"{source_of(node).name}:{line_of(node)}"


def text_of(node: ast.AST) -> str:
    """As the user wrote it, if that is one line."""
    written = ast.get_source_segment(source_of(node).text, node) or "\n"
    return ast.unparse(node) if "\n" in written else written


def last_name(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
    return ""


def names_in(*tops: ast.AST) -> set[str]:
    return {last_name(node) for top in tops for node in ast.walk(top)} - {""}


def is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def call_of(function: ast.AST) -> ast.Call | None:
    call = parent(function)
    return call if isinstance(call, ast.Call) and call.func is function else None


def method_called_on(node: ast.AST) -> str:
    above = parent(node)
    return above.attr if isinstance(above, ast.Attribute) and call_of(above) else ""


def call_taking(argument: ast.AST) -> ast.Call | None:
    above = parent(argument)
    call = parent(above) if isinstance(above, ast.keyword) else above
    return call if isinstance(call, ast.Call) and call.func is not argument else None


def signature(function: Function | ast.Lambda) -> list[ast.arg]:
    return [node for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def argument_for(call: ast.Call, parameter: ast.arg) -> ast.expr | None:
    """What a call passes for a parameter. It is the `*` or `**` argument if that may hold it."""
    function = parent(parent(parameter))
    assert isinstance(function, Function | ast.Lambda)
    positional = [*function.args.posonlyargs, *function.args.args]
    if positional and positional[0].arg in ("self", "cls"):
        positional = positional[1:]
    for given, receiving in zip(call.args, [*positional, None], strict=False):
        if receiving is parameter or isinstance(given, ast.Starred):
            return given
    return next((k.value for k in call.keywords if k.arg in (parameter.arg, None)), None)


def default_of(parameter: ast.arg) -> ast.expr | None:
    arguments = parent(parameter)
    assert isinstance(arguments, ast.arguments)
    parameters = [*arguments.kwonlyargs, *[*arguments.posonlyargs, *arguments.args][::-1]]
    defaults = [*arguments.kw_defaults, *arguments.defaults[::-1]]
    return dict(zip(parameters, defaults, strict=False)).get(parameter)


def is_field(node: ast.AST) -> bool:
    """Whether it is a name of a class's body."""
    return isinstance(node, ast.Name) and isinstance(scope_of(node), ast.ClassDef)


@functools.cache
def scope_of(node: ast.AST) -> ast.AST:
    """The function, comprehension, class or module whose variable a name is."""
    if isinstance(node, ast.arg):
        return parent(parent(node))
    name = last_name(node)
    for depth, scope in enumerate(_scopes_around(node)):
        if name in _declared(scope, ast.Global):
            break
        if name in _bound_in(scope) and not (depth and isinstance(scope, ast.ClassDef)):
            return scope
    return source_of(node).nodes[0]


def _scopes_around(node: ast.AST) -> Iterator[ast.AST]:
    child = node
    for above in ancestors(node):
        # Defaults, decorators and the first iterable of a comprehension are evaluated outside.
        if isinstance(above, Function | ast.ClassDef):
            is_inside = child in above.body
        elif isinstance(above, Comprehension):
            is_inside = not is_within(node, above.generators[0].iter)
        else:
            is_inside = isinstance(above, ast.Lambda) and child is above.body
        if is_inside:
            yield above
        child = above


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Those of a scope, without the insides of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        yield node
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


@functools.cache
def _declared(scope: ast.AST, kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    nodes = (node for node in own_nodes(scope) if isinstance(node, ast.Global | ast.Nonlocal))
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


@functools.cache
def _bound_in(scope: ast.AST) -> set[str]:
    """Imports are left out, because they are looked up for the whole file."""
    if isinstance(scope, Comprehension):
        return names_in(*(generator.target for generator in scope.generators))
    nodes = list(own_nodes(scope))
    targets = {n for c in nodes if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    bound = {
        last_name(node)
        for node in nodes
        if isinstance(node, ast.arg | Function | ast.ClassDef)
        or (isinstance(node, ast.Name) and is_stored(node) and node not in targets)
    }
    bound |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name}
    return bound - _declared(scope, ast.Nonlocal)
