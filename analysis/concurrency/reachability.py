"""Heap reachability: what live objects hold and if it is plain data, without running code."""

from __future__ import annotations

import builtins
import contextvars
import dis
import gc
import inspect
import itertools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.concurrency import pure_library
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.pure_library import ATOMS, is_value
from autopar.analysis.source.functions import is_installed, nested_code, original_of
from autopar.analysis.source.marks import is_forwarding_function
from autopar.analysis.source.scopes import UNKNOWN

Slot: TypeAlias = tuple[int, str]
"""A place that can be written: an object's id, and an attribute, or nothing for its items."""

ANY_ATTRIBUTE = "*"

_CONTAINERS = (list, tuple, dict, set, frozenset, deque, bytearray)
_PLAIN_CONTAINERS = frozenset({*_CONTAINERS, OrderedDict, Counter})
_VIEWS = frozenset({type({}.keys()), type({}.values()), type({}.items())})
# Every item's type is looked at, but only so many are looked into.
_MOST_ITEMS, _MOST_OBJECTS = 1000, 20_000
_INERT_METHODS = frozenset({"__init__", "__post_init__", "__new__", "__setattr__", "__delattr__"})


def is_users(thing: Any) -> bool:
    """Whether a function, class or module was written by the user, and not installed."""
    filename: object
    if type(thing) is FunctionType:
        filename, name = thing.__code__.co_filename, thing.__globals__.get("__name__")
    else:
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
        name = vars(module).get("__name__") if module else thing.__module__
        filename = vars(module).get("__file__") if module else None
    package = str(name).partition(".")[0]
    if not isinstance(filename, str):
        return package == "__main__" or package not in sys.stdlib_module_names
    return package != "autopar" and not is_installed(filename)


def attribute(thing: Any, name: str) -> object:
    """`thing.name`, or UNKNOWN if finding out would run code."""
    if isinstance(thing, ModuleType):
        return vars(thing).get(name, UNKNOWN)
    if is_value(thing) or type(thing) is np.ndarray:
        return getattr(thing, name, UNKNOWN)
    is_class = issubclass(type(thing), type)
    if not is_class and type(type(thing).__getattribute__) is FunctionType:
        return UNKNOWN
    found = static_attribute(thing, name, UNKNOWN)
    if not hasattr(type(found), "__get__"):
        return found
    if type(found) in (staticmethod, classmethod):
        return getattr(thing, name)
    if type(found) is FunctionType:
        return getattr(thing, name)
    is_field = type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter"
    if is_field or type(found) is MethodDescriptorType:
        return getattr(thing, name, UNKNOWN)
    return UNKNOWN


def is_container(thing: object) -> bool:
    return issubclass(type(thing), (*_CONTAINERS, np.ndarray))


def is_iterator(thing: object) -> bool:
    kind = type(thing)
    return hasattr(kind, "__next__") and kind.__module__ in ("builtins", "itertools")


def is_plain(root: object) -> bool:
    """Whether operators, builtins and read-only methods run no user code on it or its contents."""
    pending, seen = [root], set[int]()
    while pending and len(seen) < _MOST_OBJECTS:
        thing = pending.pop()
        kind = type(thing)
        if id(thing) in seen or is_value(thing) or kind is type or pure_library.is_pure(thing):
            continue
        seen.add(id(thing))
        if isinstance(thing, np.ndarray):
            if kind is not np.ndarray or thing.dtype.hasobject:
                return False
        elif kind in _PLAIN_CONTAINERS or kind in _VIEWS:
            pending += _items(thing)
        elif is_record_class(kind):
            pending += [*_items(thing), *fields_of(thing).values()]
        else:
            return False
    return True


def is_record_class(kind: type) -> bool:
    """Whether its instances only hold fields: no operator or property runs the user's code."""
    if kind is SimpleNamespace:
        return True
    own = [base for base in kind.__mro__ if base not in (object, tuple)]
    if not own or not all(map(is_users, own)):
        return False
    for name, member in (item for base in own for item in vars(base).items()):
        if isinstance(member, property):
            return False
        is_implicit = name.startswith("__") or name in pure_library.READING_METHODS
        if is_implicit and name not in _INERT_METHODS and is_written_out(member):
            return False
    return True


def is_written_out(member: object) -> bool:
    """Whether a method is the user's, and not one that `dataclass` or `namedtuple` made."""
    if type(member) is not FunctionType:
        return False
    return member.__code__.co_filename != "<string>" and is_users(member)


def _items(thing: Any) -> list[object]:
    """What a container holds, less the numbers and strings."""
    groups: list[Iterable[object]] = []
    if issubclass(type(thing), dict):
        groups = [dict.keys(thing), dict.values(thing)]
    elif type(thing) in _VIEWS:
        groups = [thing]
    elif base := next((c for c in _CONTAINERS[:-1] if issubclass(type(thing), c)), None):
        groups = [thing if type(thing) is base else list(base.__iter__(thing))]
    found: list[object] = []
    for group in groups:
        kinds = set(map(type, group)) - ATOMS
        if kinds:
            first = list(itertools.islice((x for x in group if type(x) in kinds), _MOST_ITEMS))
            found += first
            for kind in kinds.difference(map(type, first)):
                found.append(next(x for x in group if type(x) is kind))
    return found


def fields_of(thing: object) -> dict[str, object]:
    fields: dict[str, object] = {}
    for base in type(thing).__mro__:
        for name, member in vars(base).items():
            if type(member) is MemberDescriptorType and name != "__dict__":
                with suppress(AttributeError):
                    fields[name] = member.__get__(thing)
    with suppress(AttributeError):
        fields |= object.__getattribute__(thing, "__dict__")
    return fields


def has_fields(thing: object) -> bool:
    return type(thing) is SimpleNamespace or is_users(type(thing))


def items_slot(thing: object) -> Slot:
    """The slot of a container's items. Views of an array share that of their base."""
    while isinstance(thing, np.ndarray) and thing.base is not None:
        thing = getattr(thing.base, "base", thing.base) if _is_strided(thing) else thing.base
    return id(thing), ""


def cell_slot(name: str) -> Slot:
    """The slot of a closure cell. A running function's cannot be had, so one name is one slot."""
    return 0, name


def _is_strided(array: np.ndarray[Any, Any]) -> bool:
    return type(array.base).__name__ == "DummyArray"  # as `as_strided` leaves it


def attribute_slots(thing: object, name: str) -> set[Slot]:
    """What assigning to an attribute writes."""
    if isinstance(thing, ModuleType):
        return {(id(vars(thing)), name)}
    if isinstance(thing, type) or has_fields(thing):
        return {(id(thing), name), (id(thing), ANY_ATTRIBUTE)}
    return {items_slot(thing)}


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(names_in, nested_code(code)))


@lru_cache(maxsize=512)
def global_paths(code: CodeType) -> frozenset[tuple[str, ...]]:
    """Each global that it loads, with the attributes taken from that."""
    paths: list[list[str]] = []
    is_open = False
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            paths.append([step.argval])
            is_open = True
        elif is_open and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            is_open = False
    return frozenset(map(tuple, paths)).union(*map(global_paths, nested_code(code)))


class Reach:
    """Every slot that code could get at from some objects, through the user's functions too.

    A library's object is one slot. Of the object that a method is bound to, and of a module or a
    class, only the attributes count that the code names.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.slots: set[Slot] = set()
        self.foreign: set[Slot] = set()  # the slots that stand for a library's objects
        self.objects: dict[int, object] = {}
        self.names: set[str] = set()
        self._named: dict[int, tuple[object, set[str]]] = {}
        pending = list(roots)
        while pending and len(self.objects) < _MOST_OBJECTS:
            while pending and len(self.objects) < _MOST_OBJECTS:
                thing = pending.pop()
                if id(thing) not in self.objects and not is_value(thing):
                    self.objects[id(thing)] = thing
                    pending += self._inside(thing)
            pending += list(self._newly_named())

    def globals_used(self) -> Iterator[object]:
        """The globals, builtins and members of modules that the user's functions in reach name."""
        for function in self.objects.values():
            if type(function) is FunctionType and is_users(function):
                for first, *rest in global_paths(original_of(function).__code__):
                    found = function.__globals__.get(first, vars(builtins).get(first))
                    for name in rest:
                        if issubclass(type(found), ModuleType):
                            found = vars(found).get(name)
                    yield found

    def _inside(self, thing: Any) -> Iterator[object]:
        kind = type(thing)
        if kind is FunctionType:
            yield from self._inside_function(thing)
        elif kind is MethodType:
            yield thing.__func__
            yield from self._by_name(thing.__self__)
        elif kind is BuiltinFunctionType:
            yield thing.__self__
        elif kind is partial:
            yield from (thing.func, *thing.args, *thing.keywords.values())
        elif kind in (staticmethod, classmethod, property):
            yield getattr(thing, "__func__", None) or thing.fget
        elif issubclass(kind, ModuleType | type):
            if is_users(thing):
                self._named.setdefault(id(thing), (thing, set()))
        elif is_container(thing) or kind in _VIEWS or has_fields(thing):
            if not issubclass(kind, tuple | frozenset):
                self.slots.add(items_slot(thing))
            yield from _items(thing)
            if kind is defaultdict:
                yield thing.default_factory
            if has_fields(thing):
                fields = fields_of(thing)
                self.slots.update((id(thing), name) for name in (*fields, ANY_ATTRIBUTE))
                yield from (*fields.values(), kind)
        else:
            self.slots.add(items_slot(thing))
            if is_iterator(thing):
                yield from filter(is_iterator, gc.get_referents(thing))
            elif not (
                kind is contextvars.ContextVar or pure_library.is_generator_of_numbers(thing)
            ):
                self.foreign.add(items_slot(thing))

    def _by_name(self, owner: object) -> Iterator[object]:
        if has_fields(owner) and not is_container(owner):
            self._named.setdefault(id(owner), (owner, set()))
            yield type(owner)
        else:
            yield owner

    def _inside_function(self, function: FunctionType) -> Iterator[object]:
        if not (is_users(function) or is_forwarding_function(function)):
            yield function.__dict__.get("__wrapped__")
            return
        names, namespace = names_in(original_of(function).__code__), function.__globals__
        self.names |= names
        for name in names.intersection(namespace):
            self.slots.add((id(namespace), name))
            yield namespace[name]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self.slots.add(cell_slot(name))
            with suppress(ValueError):
                yield cell.cell_contents
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def _newly_named(self) -> Iterator[object]:
        for owner, done in list(self._named.values()):
            key = id(vars(owner)) if isinstance(owner, ModuleType) else id(owner)
            for name in self.names - done:
                done.add(name)
                found = inspect.getattr_static(owner, name, UNKNOWN)
                self.slots.add((key, name))
                if type(found) is MemberDescriptorType and not isinstance(owner, type):
                    found = getattr(owner, name, UNKNOWN)
                if found is not UNKNOWN:
                    yield found
