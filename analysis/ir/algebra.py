"""Constant folding and canonicalisation: the constructors of expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np

from autopar.analysis.ir.nodes import Affine, Array, Const, Expr, ListField, Load, Op, Var
from autopar.analysis.ir.operations import COMPARISONS, PREDICATES, TABLE
from autopar.analysis.ir.types import ScalarType

_Function = TypeVar("_Function", bound=Callable[..., Expr])


def _memoised(function: _Function) -> _Function:
    """The same index arithmetic comes up in every statement, and again in every pass."""
    return lru_cache(maxsize=4096, typed=True)(function)  # type: ignore[return-value]


def constant(kind: ScalarType, value: Any) -> Const:
    """The value as this kind holds it: integers wrap, floats round."""
    if kind is ScalarType.BOOL:
        return Const(kind, bool(value))
    if kind is ScalarType.I64 and kind.least <= value <= kind.most:
        return integer(int(value))
    if kind.is_inexact:
        with np.errstate(all="ignore"):
            return Const(kind, kind.dtype.type(value).item())
    return Const(kind, (int(value) - kind.least) % (kind.most - kind.least + 1) + kind.least)


@lru_cache(maxsize=4096)
def integer(value: int) -> Const:
    return Const(ScalarType.I64, int(value))


TRUE, FALSE = Const(ScalarType.BOOL, True), Const(ScalarType.BOOL, False)
ZERO, ONE = integer(0), integer(1)


def linear_terms(expr: Expr) -> tuple[tuple[tuple[Expr, int], ...], int]:
    if isinstance(expr, Affine):
        return expr.terms, expr.constant
    return ((), expr.value) if isinstance(expr, Const) else (((expr, 1),), 0)


def linear(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of int64 expressions, each times a factor."""
    factors: dict[Expr, int] = {}
    for part, factor in parts:
        terms, number = linear_terms(part)
        offset += number * factor
        for atom, inner in terms:
            factors[atom] = factors.get(atom, 0) + inner * factor
    terms = tuple(sorted(((a, f) for a, f in factors.items() if f), key=lambda term: term[0].key))
    if not terms:
        return integer(offset)
    if len(terms) == 1 and terms[0][1] == 1 and not offset:
        return terms[0][0]
    return Affine(terms, offset)


def _as_expr(value: Expr | int) -> Expr:
    return integer(value) if isinstance(value, int) else value


@_memoised
def plus(*values: Expr | int) -> Expr:
    return linear((_as_expr(value), 1) for value in values)


@_memoised
def minus(left: Expr | int, right: Expr | int) -> Expr:
    return linear(((_as_expr(left), 1), (_as_expr(right), -1)))


@_memoised
def times(left: Expr | int, right: Expr | int) -> Expr:
    """The product of int64 values that is known not to overflow."""
    a, b = _as_expr(left), _as_expr(right)
    if isinstance(a, Const):
        return linear(((b, a.value),))
    if isinstance(b, Const):
        return linear(((a, b.value),))
    factor, atoms = 1, []
    for side in (a, b):
        if isinstance(side, Affine) and len(side.terms) == 1 and not side.constant:
            side, inner = side.terms[0]
            factor *= inner
        atoms.append(side)
    return linear(((Op("mul", ScalarType.I64, tuple(sorted(atoms, key=lambda e: e.key))), factor),))


def product(values: Iterable[Expr]) -> Expr:
    result: Expr = ONE
    for value in values:
        result = times(result, value)
    return result


def is_op(expr: Expr, name: str) -> bool:
    return isinstance(expr, Op) and expr.name == name


@_memoised
def negate(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return constant(ScalarType.BOOL, not condition.value)
    if isinstance(condition, Op):
        name, operands = condition.name, condition.operands
        if name == "not":
            return operands[0]
        if name in ("and", "or"):
            return op("or" if name == "and" else "and", *map(negate, operands))
        if name in ("eq", "ne"):
            return Op("ne" if name == "eq" else "eq", ScalarType.BOOL, operands)
        if name in ("lt", "le") and not operands[0].kind.is_inexact:
            return Op("le" if name == "lt" else "lt", ScalarType.BOOL, operands[::-1])
    return Op("not", ScalarType.BOOL, (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in dict.fromkeys(conditions):
        result = op("and", result, condition)
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    return negate(all_of(map(negate, conditions)))


def conjuncts(condition: Expr) -> Iterator[Expr]:
    if isinstance(condition, Op) and condition.name == "and":
        for operand in condition.operands:
            yield from conjuncts(operand)
    elif condition != TRUE:
        yield condition


def select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return chosen if condition.value else otherwise
    if chosen == otherwise:
        return chosen
    if chosen.kind is ScalarType.BOOL:
        if chosen in (TRUE, condition):
            return op("or", condition, otherwise)
        if otherwise in (FALSE, condition):
            return op("and", condition, chosen)
        if chosen == FALSE:
            return op("and", negate(condition), otherwise)
        if otherwise == TRUE:
            return op("or", negate(condition), chosen)
    return Op("select", chosen.kind, (condition, chosen, otherwise))


def cast(value: Expr, kind: ScalarType) -> Expr:
    if value.kind is kind:
        return value
    if isinstance(value, Const):
        number = value.value
        if value.kind.is_complex and not kind.is_complex and kind is not ScalarType.BOOL:
            number = number.real
        if kind.is_inexact or kind is ScalarType.BOOL or math.isfinite(number):
            return constant(kind, number)
    if isinstance(value, Op) and value.name == "cast":
        (source,) = value.operands
        if value.kind.holds(source.kind) and (kind.holds(source.kind) or kind is ScalarType.BOOL):
            return cast(source, kind)
    return Op("cast", kind, (value,))


def op(name: str, *operands: Expr | int | float) -> Expr:
    """Applies an operation. A bare number takes the kind of the other operands."""
    for operand in operands:
        if not isinstance(operand, Expr):
            kind = next(o.kind for o in operands if isinstance(o, Expr))
            return _op(name, *[o if isinstance(o, Expr) else constant(kind, o) for o in operands])
    return _op(name, *operands)  # type: ignore[arg-type]


@_memoised
def _op(name: str, *values: Expr) -> Expr:
    kind = values[0].kind
    if name == "not" and kind is ScalarType.BOOL:
        return negate(values[0])
    if name in PREDICATES:
        kind = ScalarType.BOOL
    elif name in ("real", "imag", "abs"):
        kind = kind.part
    elif name == "complex":
        kind = ScalarType.C64 if kind is ScalarType.F32 else ScalarType.C128
    folded = _fold(name, kind, values)
    return _reduce(name, kind, values) if folded is None else folded


def _fold(name: str, kind: ScalarType, operands: Sequence[Expr]) -> Expr | None:
    numbers = [operand.value for operand in operands if isinstance(operand, Const)]
    if len(numbers) < len(operands):
        return None
    if name in ("real", "imag"):
        return constant(kind, getattr(numbers[0], name))
    if name in ("add_fits", "sub_fits", "mul_fits"):
        unchecked = TABLE[name.removesuffix("_fits")].fold
        assert unchecked
        limits = operands[0].kind
        return constant(kind, limits.least <= unchecked(*numbers) <= limits.most)
    fold = TABLE[name].fold
    source = operands[0].kind
    if fold and (not source.is_inexact or name in COMPARISONS or name in ("neg", "abs")):
        return constant(kind, fold(*numbers))
    return None


def _reduce(name: str, kind: ScalarType, operands: tuple[Expr, ...]) -> Expr:
    """Applies the identities that hold for every value."""
    first, last = operands[0], operands[-1]
    if name in ("and", "or") and kind is ScalarType.BOOL:
        neutral = TRUE if name == "and" else FALSE
        for side, other in ((first, last), (last, first)):
            if isinstance(side, Const):
                return other if side == neutral else side
    if name in ("and", "or", "min", "max") and first == last:
        return first
    if name in ("real", "imag") and isinstance(first, Op) and first.name == "complex":
        return first.operands[name == "imag"]
    if name in ("floordiv", "quotient") and last == ONE:
        return first
    if name == "offset" and last == ZERO:
        return first
    if name == "wrap" and isinstance(first, Const):
        return first if first.value >= 0 else plus(first, last)
    if (name in COMPARISONS or name in ("min", "max")) and not first.kind.is_inexact:
        gap = (
            minus(last, first) if first.kind is ScalarType.I64 else ZERO if first == last else None
        )
        if isinstance(gap, Const):
            if name in COMPARISONS:
                return op(name, ZERO, gap)
            return first if (gap.value >= 0) == (name == "min") else last
    return Op(name, kind, operands)


def is_nan(value: Expr) -> Expr:
    return op("ne", value, value) if value.kind.is_inexact else FALSE


def parts_of(value: Expr) -> tuple[Expr, ...]:
    return (op("real", value), op("imag", value)) if value.kind.is_complex else (value,)


def is_finite(value: Expr) -> Expr:
    if not value.kind.is_inexact:
        return TRUE
    return all_of(op("lt", op("abs", part), math.inf) for part in parts_of(value))


def usual_case(condition: Expr) -> Expr:
    """Of "it is finite, or else ...", the first part, which nearly always settles the matter."""
    match condition:
        case Op("or", _, (Op("lt", _, (Op("abs"), Const(_, math.inf))) as is_ordinary, _)):
            return is_ordinary
    return condition


def is_infinite(value: Expr) -> Expr:
    if not value.kind.is_inexact:
        return FALSE
    return any_of(op("eq", op("abs", part), math.inf) for part in parts_of(value))


def between(least: float, value: Expr, most: float) -> Expr:
    return op("and", op("le", least, value), op("le", value, most))


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Op():
            return expr.operands
        case Affine():
            return tuple(atom for atom, _ in expr.terms)
        case Load():
            return (*expr.array.parts, *expr.indices)
        case ListField():
            return (expr.owner,)
    return ()


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """The expression and everything inside it, innermost first."""
    for child in children(expr):
        yield from subexpressions(child)
    yield expr


def map_array(array: Array, change: Callable[[Expr], Expr]) -> Array:
    shape, strides = tuple(map(change, array.shape)), tuple(map(change, array.strides))
    owner, data = change(array.owner), change(array.data)
    if (owner, data, *shape, *strides) == array.parts:
        return array
    return Array(array.name, array.kind, owner, data, shape, strides)


def map_children(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuilds an expression, in canonical form, from its changed operands."""
    match expr:
        case Op():
            operands = tuple(map(change, expr.operands))
            if operands == expr.operands:
                return expr
            if expr.name == "cast":
                return cast(operands[0], expr.kind)
            return select(*operands) if expr.name == "select" else op(expr.name, *operands)
        case Affine():
            terms = tuple((change(atom), factor) for atom, factor in expr.terms)
            return expr if terms == expr.terms else linear(terms, expr.constant)
        case Load():
            array, indices = map_array(expr.array, change), tuple(map(change, expr.indices))
            return expr if array is expr.array and indices == expr.indices else Load(array, indices)
        case ListField():
            return ListField(change(expr.owner), expr.kind)
    return expr


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Var):
        return values.get(expr, expr)
    if values.keys().isdisjoint(expr.variables):
        return expr
    return map_children(expr, lambda child: substitute(child, values))


def dense_strides(
    kind: ScalarType, shape: Sequence[Expr], order: Sequence[int]
) -> tuple[Expr, ...]:
    """The strides of contiguous memory whose axes, from slowest to fastest, are `order`."""
    strides: dict[int, Expr] = {}
    step: Expr = integer(kind.size)
    for axis in reversed(order):
        strides[axis], step = step, times(step, shape[axis])
    return tuple(strides[axis] for axis in range(len(shape)))


def differs(first: Expr, second: Expr) -> Expr:
    """Whether any of their bits do."""
    if not first.kind.is_inexact:
        return op("ne", first, second)
    pairs = zip(parts_of(first), parts_of(second), strict=True)
    return negate(all_of(op("identical", *pair) for pair in pairs))


def byte_offset(array: Array, indices: Sequence[Expr]) -> Expr:
    return plus(*map(times, indices, array.strides))


@lru_cache(maxsize=256)
def byte_limits(array: Array) -> tuple[Expr, Expr]:
    """The addresses of the array's first byte and of the byte after its last."""
    lasts = (op("max", minus(length, 1), 0) for length in array.shape)
    reaches = list(map(times, lasts, array.strides))
    start = cast(array.data, ScalarType.I64)
    low = reduce(plus, (op("min", reach, 0) for reach in reaches), start)
    high = reduce(plus, (op("max", reach, 0) for reach in reaches), start)
    return low, plus(high, array.kind.size)


def disjoint(first: Array, second: Array) -> Expr:
    """Whether they share no byte. An empty array shares none, wherever it points."""
    apart = op("disjoint", first.owner, second.owner, *byte_limits(first), *byte_limits(second))
    lengths = dict.fromkeys((*first.shape, *second.shape))
    return reduce(lambda found, length: op("or", found, op("eq", length, 0)), lengths, apart)
