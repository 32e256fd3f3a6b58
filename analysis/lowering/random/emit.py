"""Emission of RNG operations, and the registration and array filling that all libraries share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import all_of, integer, op
from autopar.analysis.ir.rng_ops import ACTIONS
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, registry, scalars
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.rng_inputs import RngValue, require_known
from autopar.analysis.lowering.core.values import Value
from autopar.analysis.lowering.numpy import reshaping

REFUSED = "the arguments of a random draw are invalid or extreme"
POSITION = (0, 1 << 47)

_Handler = TypeVar("_Handler", bound=registry.Handler)


def method(
    kinds: type[RngValue] | Sequence[type[RngValue]], *names: str
) -> Callable[[_Handler], _Handler]:
    """Registers a handler, to be used only if the installed library draws as it expects."""

    def register(handler: _Handler) -> _Handler:
        for kind in kinds if isinstance(kinds, Sequence) else [kinds]:
            for name in names:
                registry.METHODS[kind, name] = _checked(handler, kind, name)
        return handler

    return register


def _checked(handler: registry.Handler, kind: type[RngValue], name: str) -> registry.Handler:
    @wraps(handler)
    def checked(b: Builder, /, *arguments: Value, **keywords: Value) -> Value:
        require_known(kind.library, name)
        return handler(b, *arguments, **keywords)

    return checked


def draw(
    b: Builder,
    source: RngValue,
    action: str,
    *operands: Expr | int,
    limits: tuple[int, int] | None = None,
) -> Var:
    target = Var(action, ACTIONS[action].kind, limits=limits)
    record = source.record
    given = tuple(integer(o) if isinstance(o, int) else b.let(o) for o in operands)
    b.emit(ir.RngOp(target, action, source.engine.name, record.owner, record.data, given, b.span))
    return target


def needs(b: Builder, *conditions: Expr) -> None:
    """CPython then raises the library's own error, or handles the odd case."""
    for condition in conditions:
        b.replay_unless(condition, REFUSED)


def is_positive(number: Expr) -> Expr:
    return op("and", op("lt", 0, number), op("lt", number, math.inf))


def has_no_sign(number: Expr) -> Expr:
    """NumPy takes -0.0 for a negative number."""
    return op("or", op("lt", 0, number), op("lt", 0, op("copysign", 1.0, number)))


def shape_of(b: Builder, size: Value) -> list[Expr]:
    lengths = reshaping.lengths_of(b, scalars.present(b, size))
    needs(b, all_of(op("le", 0, length) for length in lengths))
    return lengths


def drawn(b: Builder, kind: ScalarType, shape: Sequence[Expr], one: Callable[[], Expr]) -> View:
    """An array filled at once, as draws must keep their order."""
    return arrays.fill(b, arrays.allocate(b, kind, shape, name="drawn"), lambda _: one())
