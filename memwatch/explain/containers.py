"""Asking objects about themselves without running any of their own code.

A user's `__len__`, `__getattr__`, `__class__` or `__repr__` may raise, hang or import, and a
weak proxy may be dead. So everything here goes through the built-in type's own methods.
"""

import array
import collections
import functools
import queue
import sys
import types
from typing import Any

LRU_CACHE: Any = functools._lru_cache_wrapper
_SIZED: tuple[Any, ...] = (
    *(collections.OrderedDict, dict, list, set, collections.deque),
    *(bytearray, array.array, tuple, frozenset, queue.SimpleQueue),
)


def is_a(value: object, kind: type) -> bool:
    return type.__subclasscheck__(kind, type(value))


def type_name(value: object) -> str:
    return str(type.__dict__["__name__"].__get__(type(value)))


def class_dicts(kind: type) -> list[Any]:
    return [
        type.__dict__["__dict__"].__get__(base) for base in type.__dict__["__mro__"].__get__(kind)
    ]


def module_name(kind: type) -> str:
    try:
        name = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def methods(members: Any) -> list[types.CodeType]:
    return [each.__code__ for each in list(members.values()) if type(each) is types.FunctionType]


def attributes(value: object) -> dict[Any, Any]:
    """Its instance dictionary, or an empty one."""
    for members in class_dicts(type(value)):
        descriptor = members.get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            try:
                found = descriptor.__get__(value)
            except Exception:
                break
            return found if type(found) is dict else {}
    return {}


def is_container_type(kind: type) -> bool:
    return any(type.__subclasscheck__(base, kind) for base in (*_SIZED, *_queues(), LRU_CACHE))


def is_wrapper(value: object) -> bool:
    """Whether it keeps its items in some inner container that the user never sees."""
    return is_a(value, LRU_CACHE) or any(is_a(value, kind) for kind in _queues())


def length(value: Any) -> int | None:
    if is_a(value, LRU_CACHE):
        return int(LRU_CACHE.cache_info(value).currsize)
    if is_a(value, queue.SimpleQueue):
        return queue.SimpleQueue.qsize(value)
    value = _storage(value)
    return next((base.__len__(value) for base in _SIZED if is_a(value, base)), None)


def stated_limit(value: Any) -> int | None:
    """The most items that it says it will hold."""
    if is_a(value, collections.deque):
        limit = collections.deque.__dict__["maxlen"].__get__(value)
    elif is_a(value, LRU_CACHE):
        limit = LRU_CACHE.cache_info(value).maxsize
    elif _storage(value) is not value:
        limit = attributes(value).get("maxsize") or attributes(value).get("_maxsize")
    else:
        return None
    return limit if type(limit) is int and limit > 0 else None


def kind_of(value: object) -> str:
    return "functools cache" if is_a(value, LRU_CACHE) else type_name(value)


def can_empty(value: Any) -> bool:
    return not any(is_a(value, kind) for kind in (tuple, frozenset, queue.SimpleQueue))


def empty(value: Any) -> bool:
    """Drop all its items, if it is of a kind that can."""
    if is_a(value, LRU_CACHE):
        LRU_CACHE.cache_clear(value)
        return True
    value = _storage(value)
    if is_a(value, array.array):
        array.array.__delitem__(value, slice(None))
        return True
    base = next((base for base in _SIZED if is_a(value, base) and hasattr(base, "clear")), None)
    if base:
        base.clear(value)
    return base is not None


def _queues() -> dict[type, str]:
    """The types of queue, each with the attribute that has its items."""
    # Importing asyncio would slow the start of every job, and a job without it has no such queue.
    asynchronous = getattr(sys.modules.get("asyncio.queues"), "Queue", None)
    return {queue.Queue: "queue"} | ({asynchronous: "_queue"} if asynchronous else {})


def _storage(value: object) -> object:
    for kind, name in _queues().items():
        if is_a(value, kind):
            return attributes(value).get(name, value)
    return value
