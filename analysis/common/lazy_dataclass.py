"""`dataclasses.dataclass`, without its cost at import.

The standard one compiles up to six methods for each class, which for the compiler's hundreds of
classes takes longer than all the rest of importing it. Here only `__init__` is compiled, when it is
first needed. `fields`, `replace` and `match` work as usual. A subclass must use this decorator too.
"""

from __future__ import annotations

import dataclasses
import reprlib
from dataclasses import MISSING, FrozenInstanceError, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn


def _dataclass(
    cls: type | None = None,
    /,
    *,
    init: bool = True,
    eq: bool = True,
    frozen: bool = False,
    kw_only: bool = False,
) -> Any:
    def process(cls: type) -> type:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one would be made from the signature
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
        methods: dict[str, object] = {"__repr__": _repr}
        if init:
            methods["__init__"] = _LazyInit(cls, frozen)
        if eq:
            methods |= _comparisons(cls, frozen)
        if frozen:
            methods |= {"__setattr__": _refuse, "__delattr__": _refuse}
        for name, method in methods.items():
            if vars(cls).get(name) is None:
                setattr(cls, name, method)
        return cls

    return process(cls) if cls else process


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _dataclass


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, value: object = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _comparisons(cls: type, is_hashable: bool) -> dict[str, object]:
    # Twice the class, so that the key is a tuple however few the fields are.
    key = attrgetter("__class__", "__class__", *(f.name for f in fields(cls) if f.compare))

    def __eq__(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: object) -> int:
        return hash(key(self))

    return {"__eq__": __eq__, "__hash__": __hash__ if is_hashable else None}


class _LazyInit:
    """Puts the real `__init__` in its own place when it is first looked up."""

    def __init__(self, cls: type, is_frozen: bool) -> None:
        self._cls, self._is_frozen = cls, is_frozen

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = _compiled_init(self._cls, self._is_frozen)
        type.__setattr__(self._cls, "__init__", method)
        return method.__get__(instance, owner)


def _compiled_init(cls: type, is_frozen: bool) -> Any:
    names: dict[str, Any] = {"_MISSING": MISSING, "__name__": cls.__module__}
    positional: list[str] = []
    named: list[str] = []
    lines = ["_own = _self.__dict__" if is_frozen else "pass"]
    for field in fields(cls):
        name = parameter = value = field.name
        if field.default_factory is not MISSING:
            names[f"_new_{name}"], parameter = field.default_factory, f"{name}=_MISSING"
            value = f"_new_{name}()" + f" if {name} is _MISSING else {name}" * field.init
        elif not field.init:
            continue
        elif field.default is not MISSING:
            names[f"_default_{name}"], parameter = field.default, f"{name}=_default_{name}"
        if field.init:
            (named if field.kw_only else positional).append(parameter)
        lines.append(f"_own[{name!r}] = {value}" if is_frozen else f"_self.{name} = {value}")
    lines += ["_self.__post_init__()"] * hasattr(cls, "__post_init__")
    parameters = ", ".join(["_self", *positional, *["*"] * bool(named), *named])
    exec(f"def __init__({parameters}): {'; '.join(lines)}", names)
    names["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return names["__init__"]
