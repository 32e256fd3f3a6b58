"""The registry of overloads: the plain Python bodies that kernels use in place of functions."""

from __future__ import annotations

import hashlib
from types import CodeType, FunctionType, MethodType

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.source.functions import plain_code


@dataclass(frozen=True)
class Overload:
    target: object  # kept alive, as the table goes by ids
    name: str
    body: FunctionType


_table: dict[tuple[int, int], Overload] = {}
bodies: list[FunctionType] = []  # in order of definition, so that a stored kernel can find them
digest = ""  # of all that are in force, for the keys of stored verdicts


def _key(target: object) -> tuple[int, int]:
    """A method is a new object each time that it is looked up."""
    if type(target) is MethodType:
        return id(target.__func__), id(target.__self__)
    return id(target), id(None)


def register(overload: Overload) -> None:
    global digest
    _table[_key(overload.target)] = overload
    bodies.append(overload.body)
    described = sorted(ascii((o.name, _described(o.body.__code__))) for o in _table.values())
    digest = hashlib.sha256("".join(described).encode()).hexdigest()


def _described(code: CodeType) -> tuple[object, ...]:
    code = plain_code(code)
    # The order in which a set is shown differs from process to process.
    constants = (c for c in code.co_consts if type(c) is not frozenset)
    parts = (_described(c) if type(c) is CodeType else c for c in constants)
    return code.co_filename, code.co_code, code.co_names, *parts


def body_for(function: object, receiver: object = None) -> FunctionType | None:
    """With a `receiver`, that of the method which is bound to it."""
    overload = _table.get((id(function), id(receiver)))
    return overload.body if overload else None


def in_force() -> list[Overload]:
    return list(_table.values())


def is_beside_a_body(function: FunctionType) -> bool:
    """A library's overloads, and the helpers in their modules, are followed like the user's."""
    return any(function.__globals__ is overload.body.__globals__ for overload in in_force())
