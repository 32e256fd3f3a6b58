"""Relocation: pickles host code so that it refers to the right objects in another process.

Guards compare by identity with the user's classes, code and globals. Each such object is pickled as
a path from a root, with a fingerprint of all that a kernel may take for granted of it. Loading
follows the path, runs none of the user's code, and fails unless the fingerprint is the same.
"""

from __future__ import annotations

import hashlib
import importlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum
from functools import cache, cached_property, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from autopar.analysis.common.static_attrs import static_attribute
from autopar.analysis.host import class_guards, inner_loops
from autopar.analysis.source.functions import plain_code

Path: TypeAlias = tuple[Any, ...]  # a root, and then steps; see `_STEPS`

ATOMS = (type(None), bool, int, float, complex, str, bytes)
FUNCTIONS = (
    "function",
    "builtin_function_or_method",
    "_ArrayFunctionDispatcher",
    "cython_function_or_method",
)
_ITEMS_SEARCHED = 8
_CODE_FIELDS = (
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_argcount"),
    *("co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable", "co_qualname"),
    *("co_filename", "co_firstlineno", "co_linetable"),
)
_FUNCTION_FIELDS = ("__globals__", "__builtins__", "__defaults__", "__kwdefaults__", "__dict__")
_FIELDS: dict[type, tuple[str, ...]] = {
    FunctionType: _FUNCTION_FIELDS,
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    partial: ("func", "args", "keywords"),
    type(cache(abs)): ("__wrapped__",),
}
# Kernels read the contents of these at each call.
_MUTABLE = ("list", "dict", "set", "deque", "bytearray", "array", "ndarray", "object")
_SHOWN_BY_REPR = ("range", "slice", "ellipsis", "Decimal", "Pattern", "GenericAlias", "UnionType")


class NotRelocatable(Exception):
    """An object has no path, or no fingerprint."""


class Stale(Exception):
    """A path leads nowhere in this process, or to something else than it did."""


def _exactly(kinds: tuple[type, ...], thing: Any) -> Any:
    if type(thing) not in kinds:
        raise Stale
    return thing


def _namespace(thing: Any) -> Any:
    return object.__getattribute__(thing, "__dict__") if isinstance(thing, ModuleType) else None


_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "item": lambda thing, key: _exactly((dict, tuple, list), thing)[key],
    "field": lambda thing, name: getattr(_exactly(tuple(_FIELDS), thing), name),
    "code": lambda thing, _: plain_code(_exactly((FunctionType,), thing).__code__),
    "cell": lambda thing, k: _exactly((FunctionType,), thing).__closure__[k].cell_contents,
    "type": lambda thing, _: type(thing),
    "base": lambda thing, k: type.__dict__["__mro__"].__get__(thing)[k],
    "member": lambda thing, name: type.__dict__["__dict__"].__get__(thing)[name],
    "attribute": lambda thing, name: instance_attributes(thing)[name],
    "globals": lambda thing, _: _namespace(thing),
}


def instance_attributes(thing: Any) -> dict[str, Any]:
    """Its `__dict__` and slots, read without its class's hooks."""
    found: dict[str, Any] = {}
    for base in type(thing).__mro__:
        for name, member in vars(base).items() if class_guards.can_change(base) else ():
            if type(member).__name__ == "member_descriptor":
                try:
                    found[name] = member.__get__(thing)
                except AttributeError:
                    continue
    if type(static_attribute(type(thing), "__dict__", None)).__name__ == "getset_descriptor":
        try:
            found |= object.__getattribute__(thing, "__dict__")
        except AttributeError:
            return found
    return found


def steps_from(thing: Any) -> Iterator[tuple[tuple[str, Any], Any]]:
    """Each step that leads on from an object, and where to."""
    kind = type(thing)
    steps: list[tuple[str, Any]] = [("field", name) for name in _FIELDS.get(kind, ())]
    if kind is dict:
        names = (key for key in thing if type(key) in (str, int))
        steps += (("item", key) for key in islice(names, 2000 if "__name__" in thing else 64))
    elif kind in (tuple, list):
        steps += (
            ("item", k) for k in range(min(len(thing), _ITEMS_SEARCHED * 4 ** (kind is tuple)))
        )
    elif kind is FunctionType:
        steps += [("code", None), *(("cell", k) for k in range(len(thing.__closure__ or ())))]
    elif issubclass(kind, ModuleType):
        steps.append(("globals", None))
    elif issubclass(kind, type):
        steps += (("base", k) for k in range(1, len(thing.__mro__)))
        steps += (("member", name) for name in vars(thing) if class_guards.can_change(thing))
    elif class_guards.can_change(kind) and not _is_of_pandas(kind):  # which fills caches lazily
        yield from ((("attribute", k), v) for k, v in instance_attributes(thing).items())
    for step in (*steps, ("type", None)):
        try:
            yield step, _STEPS[step[0]](thing, step[1])
        except ValueError:  # an empty cell
            continue


def followed(path: Path, roots: Sequence[Any]) -> Any:
    root, *steps = path
    try:
        if type(root) is int:
            thing = roots[root]
        elif root in sys.modules or not _is_safe_to_import(root):
            thing = sys.modules[root]
        else:
            thing = importlib.import_module(root)
        for name, operand in steps:
            thing = _STEPS[name](thing, operand)
    except (LookupError, TypeError, ValueError) as error:
        raise Stale from error
    return thing


def _is_safe_to_import(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("autopar", "cloudpickle", "numpy") or package in sys.stdlib_module_names


def fingerprint(thing: Any) -> bytes:
    return hashlib.blake2b(ascii(_description(thing, set())).encode(), digest_size=16).digest()


def _description(thing: Any, around: set[int]) -> Hashable:
    kind = type(thing)
    if kind in ATOMS:
        return thing if thing == thing else marshal.dumps(thing, 2)
    if id(thing) in around:
        return "again"
    around.add(id(thing))
    inner = partial(_description, around=around)
    try:
        return (kind.__name__, *_parts(thing, inner))
    finally:
        if not issubclass(kind, type):  # a class is described once, however often it is met
            around.discard(id(thing))


def _parts(thing: Any, inner: Callable[[Any], Hashable]) -> Sequence[Hashable]:
    kind = type(thing)
    package = str(kind.__module__).partition(".")[0]
    if kind is CodeType:
        code = plain_code(thing)
        return [*(getattr(code, name) for name in _CODE_FIELDS), inner(code.co_consts)]
    if kind is FunctionType:
        named = tuple((thing.__kwdefaults__ or {}).items())
        module = str(thing.__globals__.get("__name__"))
        return [_version(module), *map(inner, (thing.__code__, thing.__defaults__, named))]
    if issubclass(kind, type):
        # pandas' classes are large, and gain members as they are used. Its version says enough.
        is_described = class_guards.can_change(thing) and not _is_of_pandas(thing)
        members = class_guards.behaviour(thing) if is_described else ()
        parts = (tuple(m.items()) if type(m) is dict else m for m in members)
        return [_version(str(thing.__module__)), thing.__qualname__, *map(inner, parts)]
    if issubclass(kind, ModuleType):
        return [_version(str(_namespace(thing).get("__name__")))]
    if kind in _FIELDS:
        return [inner(getattr(thing, name)) for name in _FIELDS[kind]]
    if issubclass(kind, tuple):
        return [inner(kind), *map(inner, tuple.__iter__(thing))]
    if kind is frozenset:
        return sorted(map(ascii, map(inner, thing)))
    if issubclass(kind, Enum) or package == "dataclasses":
        return [inner(kind), inner(tuple(instance_attributes(thing).items()))]
    if package == "numba":
        raise NotRelocatable("it calls a function that Numba has compiled")
    for base in (int, float, complex, str, bytes):
        if issubclass(kind, base):
            return [inner(kind), base.__repr__(thing)]
    if kind.__name__ in FUNCTIONS:
        return [_version(str(thing.__module__)), thing.__qualname__]
    if kind.__name__ in _MUTABLE or class_guards.can_change(kind):
        return [inner(kind)]
    if kind.__name__ == "ufunc":  # SciPy has namesakes of NumPy's, with other bits
        return [inner_loops.library_of(thing), thing.__name__]
    if callable(thing) or any("__get__" in vars(base) for base in kind.__mro__):
        return [getattr(thing, "__qualname__", None), getattr(thing, "__name__", None)]
    if (package == "numpy" and " at 0x" not in repr(thing)) or kind.__name__ in _SHOWN_BY_REPR:
        return [repr(thing)]
    if package == "numpy" or kind.__name__ in ("mappingproxy", "_abc_data", "TextIOWrapper"):
        return []
    raise NotRelocatable(f"it depends on a {kind.__name__} object")


def _is_of_pandas(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "pandas"


def _version(module: str) -> tuple[str, object]:
    package = _namespace(sys.modules.get(module.partition(".")[0])) or {}
    version = package.get("__version__")
    return module, version if type(version) is str else None


class Deferred:
    """A function of the compiler's, as for an error's message. Only a call imports its module."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @cached_property
    def _function(self) -> Any:
        return pickle.loads(self._pickled)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


def loads(data: bytes, roots: Sequence[Any]) -> Any:
    """Raises Stale unless every reference leads to the equal of what it led to."""
    return _Linker(data, roots).load()


class _Linker(pickle.Unpickler):
    def __init__(self, data: bytes, roots: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._roots = roots
        self._paths: dict[int, tuple[Path, Any]] = {}  # by the id of the object beside each

    def persistent_load(self, reference: tuple[Path, bytes | None]) -> Any:
        path, expected = reference
        thing = followed(path, self._roots)
        # Each object was given one path, and a kernel takes two objects to be two.
        if self._paths.setdefault(id(thing), (path, thing))[0] != path:
            raise Stale
        try:
            if expected is None or fingerprint(thing) == expected:
                return thing
        except NotRelocatable as error:
            raise Stale from error
        raise Stale
