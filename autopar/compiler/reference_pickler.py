"""The writing side of `relocation`: finds a path to each of the program's objects, and pickles."""

from __future__ import annotations

import ctypes
import io
import marshal
import pickle
import struct
import sys
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from autopar.analysis.common.fp_errors import ErrorState, interned_state
from autopar.analysis.host.class_guards import ClassGuard
from autopar.analysis.source import overloads
from autopar.analysis.source.functions import is_installed, is_own_file
from autopar.compiler import relocation
from autopar.compiler.relocation import ATOMS, NotRelocatable, Path

_MOST_OBJECTS_SEARCHED = 50_000
_LIBRARIES = ("builtins", "math", "cmath", "numpy", "sys", "random", "numpy.random", "logging")
# Nothing can change these, or tell a copy from the original but a guard, which would only fail.
_VALUES = (tuple, frozenset, range, slice, partial, MethodType, np.dtype, np.generic, struct.Struct)


def dumps(
    thing: object, roots: Sequence[Any], constants: Iterable[Any], compared: Collection[int]
) -> bytes:
    """Raises NotRelocatable if one of the `constants` can neither be found again nor copied.

    `compared` has the ids of those that guards compare by identity.
    """
    stream = io.BytesIO()
    try:
        _ReferencePickler(stream, roots, list(constants), compared).dump(thing)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise NotRelocatable(str(error)) from None
    return stream.getvalue()


def _is_own(thing: Any) -> bool:
    """Whether autopar defines the function or class."""
    if type(thing) is FunctionType:
        return is_own_file(thing.__code__.co_filename)
    return isinstance(thing, type) and str(thing.__module__).startswith("autopar.")


def _is_of_lowering(function: FunctionType) -> bool:
    """One that holds none of the program's objects."""
    holds_nothing = not (function.__closure__ or function.__defaults__)
    return holds_nothing and str(function.__module__).startswith("autopar.analysis.lowering.")


def _in_modules(names: Iterable[str]) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for name in names:
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        for key, value in list(namespace.items()):
            if not key.startswith("__"):
                found.setdefault(id(value), (name, ("globals", None), ("item", key)))
    return found


def _by_name(thing: Any) -> Path | None:
    """The path of a module or its globals, or of what has a qualified name in one."""
    if issubclass(type(thing), ModuleType):
        candidates: list[Path] = [(thing.__name__,)]
    elif type(thing) is dict:
        candidates = [(thing.get("__name__"), ("globals", None))]
    elif type(thing).__name__ in relocation.FUNCTIONS or issubclass(type(thing), type):
        first, *rest = thing.__qualname__.split(".")
        steps = (("globals", None), ("item", first), *(("member", name) for name in rest))
        candidates = [(thing.__module__, *steps)]
    else:
        return None
    for path in candidates:
        try:
            if (
                type(path[0]) is str
                and path[0] in sys.modules
                and relocation.followed(path, ()) is thing
            ):
                return path
        except relocation.Stale:
            continue
    return None


class _Search:
    """A breadth-first search from the roots, which goes only as far as is needed."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._found: dict[int, tuple[Any, Path]] = {}
        self._pending: deque[tuple[Any, Path]] = deque()
        for number, root in enumerate(roots):
            self.add(root, (number,))

    def add(self, thing: Any, path: Path) -> None:
        if id(thing) not in self._found:
            self._found[id(thing)] = thing, path
            if type(thing) not in ATOMS and not _is_a_librarys_globals(thing):
                self._pending.append((thing, path))

    def path_of(self, thing: Any) -> Path | None:
        while id(thing) not in self._found and self._pending:
            if len(self._found) > _MOST_OBJECTS_SEARCHED:
                break
            holder, path = self._pending.popleft()
            if not _is_own(type(holder)):
                for step, inner in relocation.steps_from(holder):
                    self.add(inner, (*path, step))
        return self._found[id(thing)][1] if id(thing) in self._found else None


def _is_a_librarys_globals(thing: Any) -> bool:
    if type(thing) is not dict or "__spec__" not in thing or thing.get("__name__") == "__main__":
        return False
    filename = thing.get("__file__")
    return type(filename) is not str or is_installed(filename) or is_own_file(filename)


class _ReferencePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies what autopar made, and refers to all else."""

    def __init__(
        self,
        stream: io.BytesIO,
        roots: Sequence[Any],
        constants: list[Any],
        compared: Collection[int],
    ) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._constants, self._compared = {id(constant) for constant in constants}, compared
        self._own = _in_modules(name for name in list(sys.modules) if name.startswith("autopar."))
        self._libraries = _in_modules(_LIBRARIES)
        self._search = _Search(roots)
        self._tags = {id(c.tag): c for c in constants if type(c) is ClassGuard}
        self._references: dict[int, tuple[Any, tuple[Path, bytes | None] | None]] = {}
        for constant in constants:
            if path := _by_name(constant):
                self._search.add(constant, path)
        listed = (overloads.__name__, ("globals", None), ("item", "bodies"))
        for position, body in enumerate(overloads.bodies):  # most have no name of their own
            self._search.add(body, (*listed, ("item", position)))

    def persistent_id(self, thing: Any) -> tuple[Path, bytes | None] | None:
        if type(thing) in ATOMS and (id(thing) not in self._compared or thing is None):
            return None
        if id(thing) not in self._references:
            self._references[id(thing)] = thing, self._reference(thing)
        return self._references[id(thing)][1]

    def _reference(self, thing: Any) -> tuple[Path, bytes | None] | None:
        kind, is_constant = type(thing), id(thing) in self._constants
        if kind is bool or id(thing) in self._tags or _is_own(thing):
            return None
        if kind is CodeType and is_own_file(thing.co_filename):
            return None
        if _is_own(kind) or kind is object:
            return (self._own[id(thing)], None) if id(thing) in self._own and is_constant else None
        is_container = kind in (list, dict, set) and not (kind is dict and "__builtins__" in thing)
        if (is_container and not is_constant) or (
            isinstance(thing, _VALUES) and id(thing) not in self._compared
        ):
            return None
        path = _by_name(thing) or self._libraries.get(id(thing)) or self._search.path_of(thing)
        if path:
            return path, relocation.fingerprint(thing)
        if path := self._own.get(id(thing)):
            return path, None
        is_immutable = kind in ATOMS or isinstance(thing, _VALUES) or kind.__module__ == "operator"
        is_from_c = callable(thing) and kind is not FunctionType and not isinstance(thing, type)
        if is_immutable or (is_from_c and kind.__module__ == "builtins") or kind is type(np.add):
            return None
        if not is_constant and kind is not FunctionType and not isinstance(thing, type):
            return None
        if isinstance(thing, type) and thing.__module__ in ("builtins", "types"):
            return None
        raise NotRelocatable(f"it refers to a {kind.__name__} object that has no name")

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is FunctionType and id(thing) not in self._constants and _is_of_lowering(thing):
            return relocation.Deferred, (cloudpickle.dumps(thing),)
        if kind is ClassGuard:
            return ClassGuard, (thing.kind,)
        if kind is ctypes.c_uint:
            return getattr, (self._tags[id(thing)], "tag")
        if kind is ErrorState:
            return interned_state, (thing.reported, thing.acted_on)
        if kind is CodeType:
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, np.dtype) and thing.isbuiltin == 1:
            return np.dtype, (thing.char,)  # which gives the one that arrays share
        if kind is struct.Struct:
            return struct.Struct, (thing.format,)
        return super().reducer_override(thing)
