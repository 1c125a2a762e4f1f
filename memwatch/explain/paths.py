"""A chain of references, written as the user would write it."""

import collections
import contextlib
import gc
import itertools
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from memwatch.explain.containers import attributes, class_dicts, is_a, type_name
from memwatch.explain.heap_tree import HeapTree

_LONGEST_HOP = 4  # function, closure tuple, cell, value; or local, threads, one thread, value
_SHOWN_KEYS, _LONGEST_KEY = 3, 60
_PLAIN_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    BaseException: ("__traceback__", "__cause__", "__context__", "args"),
    types.TracebackType: ("tb_frame", "tb_next"),
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
}

_shows_keys = True


class Link(NamedTuple):
    name: str
    text: str
    hidden_text: str = ""
    """What `text` would be, if it has a key that may not be shown."""


def show_keys(is_allowed: bool) -> None:
    """For the whole process. Where keys may not be shown, a path gives their positions."""
    global _shows_keys
    _shows_keys = is_allowed


def path_to(tree: HeapTree, node: int) -> list[Link]:
    nodes = tree.chain(node)
    root, chain = tree.root_names[nodes[0]], [tree.objects[index] for index in nodes]
    return [Link(root, root), *(link for _, link in links_along(chain))]


def links_along(chain: list[Any], *, from_root: bool = True) -> list[tuple[object, Link]]:
    """Each link with the object that has it. A link can pass over objects, such as a `__dict__`."""
    links, position = [], 0
    while position < len(chain) - 1:
        owner, rest = chain[position], chain[position + 1 : position + 1 + _LONGEST_HOP]
        ahead = {id(value): hop for hop, value in enumerate(rest, 1)}
        edges = _edges(owner, is_module=from_root and position == 0 and type(owner) is dict)
        found = [(ahead[id(target)], link) for target, link in edges if id(target) in ahead]
        hop, link = max(found, key=lambda edge: edge[0], default=(1, _unnamed(rest[0])))
        links.append((owner, link))
        position += hop
    return links


def expression(links: list[Link]) -> str:
    return "".join(link.text for link in links)


def follow(roots: Iterable[tuple[str, object]], wanted: str) -> object | None:
    """The object whose path reads `wanted`, as it did earlier or in another process."""
    for name, root in roots:
        pending = [(name, root, type(root) is dict)] if wanted.startswith(name) else []
        while pending:
            text, value, is_module = pending.pop()
            if text == wanted and type(value) is not types.CellType:
                return value
            unnamed = ((child, _unnamed(child)) for child in gc.get_referents(value))
            for target, link in itertools.chain(_edges(value, is_module=is_module), unnamed):
                if wanted.startswith(text + link.text):
                    pending.append((text + link.text, target, False))
    return None


def newest_keys(value: Any) -> list[str]:
    """They are users' data, so they are cut short, and control characters are escaped."""
    keys = list(dict.keys(value))[-_SHOWN_KEYS:] if _shows_keys and is_a(value, dict) else []
    texts = map(_key_text, keys)
    return [text if len(text) <= _LONGEST_KEY else f"{text[:_LONGEST_KEY]}..." for text in texts]


def _key_text(key: object) -> str:
    if type(key) is tuple:
        parts = (_key_text(part) if _is_plain(part) else f"<{type_name(part)}>" for part in key[:8])
        return f"({', '.join(parts)})"
    return repr(key)[: _LONGEST_KEY + 1] if _is_plain(key) else f"<{type_name(key)}>"


def _unnamed(value: object) -> Link:
    return Link(type_name(value), f".<{type_name(value)}>")


def _edges(value: Any, *, is_module: bool) -> Iterator[tuple[object, Link]]:
    yield from _names_in(value) if is_module else _items(value)
    if is_a(value, type):
        yield from _names_in(dict(class_dicts(value)[0]))
    elif is_a(value, types.FunctionType):
        yield from _captured(value)
    elif is_a(value, types.FrameType):
        yield from _marked("local", dict(value.f_locals))
    elif is_a(value, types.GeneratorType) and value.gi_frame:
        yield from _marked("local", dict(value.gi_frame.f_locals))
    elif is_a(value, threading.local):
        yield from _thread_local(value)
    yield from _names_in(attributes(value))
    yield attributes(value), Link("__dict__", ".__dict__")
    yield type(value), Link("__class__", ".__class__")
    yield from _slots(value)


def _items(value: Any) -> Iterator[tuple[object, Link]]:
    if is_a(value, dict):
        for position, (key, item) in enumerate(list(dict.items(value))):
            shown = repr(key)[:60] if _is_plain(key) else f"<{type_name(key)}>"
            if _shows_keys or not _is_plain(key):
                yield item, Link(key if type(key) is str else f"[{shown}]", f"[{shown}]")
            else:
                yield item, Link(f"[<key {position}>]", f"[<key {position}>]", f"[{shown}]")
            yield key, Link("<key>", ".<key>")
    for kind in (list, tuple, collections.deque):
        if is_a(value, kind):
            with contextlib.suppress(RuntimeError):  # another thread changed it
                for index, item in enumerate(list(kind.__iter__(value))):
                    yield item, Link(f"[{index}]", f"[{index}]")


def _is_plain(key: object) -> bool:
    return any(type(key) is kind for kind in (str, bytes, float, bool, type(None))) or (
        type(key) is int and key.bit_length() < 200
    )


def _names_in(members: dict[Any, Any]) -> Iterator[tuple[object, Link]]:
    for name, member in list(members.items()):
        if type(name) is str:
            yield member, Link(name, f".{name}")


def _marked(mark: str, members: dict[str, Any]) -> Iterator[tuple[object, Link]]:
    for name, member in members.items():
        yield member, Link(name, f".<{mark} {name}>")


def _captured(function: types.FunctionType) -> Iterator[tuple[object, Link]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield from _marked("closure", {name: cell})
        with contextlib.suppress(ValueError):  # not yet assigned
            yield from _marked("closure", {name: cell.cell_contents})
    positional = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    yield from _marked("default", defaults | (function.__kwdefaults__ or {}))


def _thread_local(local: threading.local) -> Iterator[tuple[object, Link]]:
    for per_thread in gc.get_referents(local):
        for members in list(per_thread.values()) if type(per_thread) is dict else ():
            if type(members) is dict:
                yield from _names_in(members)


def _slots(value: object) -> Iterator[tuple[object, Link]]:
    descriptors = {
        name: member
        for members in class_dicts(type(value))
        for name, member in members.items()
        if type(member) is types.MemberDescriptorType
    }
    for kind, names in _PLAIN_ATTRIBUTES.items():
        if is_a(value, kind):
            descriptors |= {name: vars(kind)[name] for name in names}
    for name, descriptor in descriptors.items():
        with contextlib.suppress(AttributeError, TypeError):
            yield descriptor.__get__(value), Link(name, f".{name}")
