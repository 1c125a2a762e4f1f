"""Whether a container is the user's or a library's, which decides what may be done to it."""

import types
from collections.abc import Iterator
from typing import Any

from memwatch.explain import containers
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.paths import Link, links_along
from memwatch.explain.user_code import UserCode, loaded_modules

_PLAIN_MODULES = ("builtins", "collections", "types", "_thread", "_weakrefset", "weakref")
"""Their objects only store what they are given, so whoever has one owns its contents."""


def library_of(tree: HeapTree, node: int, code: UserCode) -> str | None:
    """The nearest object on its path that has code decides. None means that it is the user's."""
    nodes, own_modules = tree.chain(node), code.modules()

    def library(module: object) -> str | None:
        top = module.partition(".")[0] if type(module) is str else None
        is_library = top in loaded_modules() and module not in own_modules
        return top.lstrip("_") if top and is_library else None

    chain = [tree.objects[index] for index in nodes]
    owner: Any
    for owner, link in reversed(links_along(chain)):
        if running := _code_and_globals(owner):
            file, names = running[0].co_filename, running[1]
            return None if code.owns(file) else library(names.get("__name__"))
        if containers.is_a(owner, type):
            return library(containers.module_name(owner))
        users = list(_classes_that_use(type(owner), link, code))
        if any(is_own for _, is_own in users):
            return None
        if modules := [module for module, _ in users if module not in _PLAIN_MODULES]:
            return library(modules[0])
        if containers.module_name(type(owner)) not in _PLAIN_MODULES and link.name.isidentifier():
            break  # its class does not know this attribute, so whoever has the object has set it
    return library(tree.root_names[nodes[0]])


def _code_and_globals(value: Any) -> tuple[types.CodeType, dict[str, Any]] | None:
    if type(value) is types.GeneratorType:
        value = value.gi_frame
    if type(value) is types.FrameType:
        return value.f_code, value.f_globals
    return (value.__code__, value.__globals__) if type(value) is types.FunctionType else None


def _classes_that_use(kind: type, link: Link, code: UserCode) -> Iterator[tuple[str, bool]]:
    """The module of each class whose methods name an attribute, and whether it is the user's."""
    if link.text.startswith(".<"):  # only compiled code has references without a name
        yield containers.module_name(kind), False
    for members in containers.class_dicts(kind):
        for method in containers.methods(members):
            if link.name in method.co_names:
                yield str(members.get("__module__")), code.owns(method.co_filename)
