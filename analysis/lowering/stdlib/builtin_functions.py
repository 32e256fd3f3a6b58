"""Lowering of Python's builtins, and of the methods of numbers and lists."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    ZERO,
    cast,
    constant,
    is_finite,
    minus,
    negate,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import PYTHON_KINDS, SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.containers import chars, numerals, strings
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import IteratorUse, OpaqueCall
from autopar.analysis.lowering.core.registry import FUNCTIONS, attribute, function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    Indexed,
    IteratorValue,
    OptionalValue,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Unrolled,
    Value,
    known,
    python_bool,
    python_float,
    python_int,
)
from autopar.analysis.lowering.core.zero_dim import opened
from autopar.analysis.lowering.numpy import indexing, ufuncs
from autopar.analysis.lowering.python import iteration, operators
from autopar.analysis.lowering.stdlib.math_functions import whole_number

_NO = known(False)
_NOTHING_LOST = constant(ScalarType.F64, 0)


@function(range)
def _range(
    b: Builder, first: Value, second: Value | None = None, step: Value | None = None, /
) -> Value:
    bounds = [scalars.as_index(b, bound) for bound in (first, second) if bound]
    stride = scalars.as_index(b, step) if step else ONE
    b.require(op("ne", stride, 0), range, known(0), known(0), known(0))
    return RangeValue(bounds[0] if second else ZERO, bounds[-1], stride)


@function(len)
def _len(b: Builder, sized: Value, /) -> Value:
    return python_int(iteration.length(b, sized))


@function(slice)
def _slice(b: Builder, first: Value, second: Value | None = None, step: Value = NONE, /) -> Value:
    return SliceValue(first, second, step) if second else SliceValue(NONE, first, NONE)


@function(reversed)
def _reversed(b: Builder, sequence: Value, /) -> Value:
    if isinstance(sequence, TupleValue):
        return Unrolled(sequence.items[::-1])
    if isinstance(sequence, Indexed | Unrolled | IteratorValue):
        raise IteratorUse("an iterator cannot be reversed")
    unboxed, source = b.input_objects.unboxed(sequence), iteration.source_of(b, sequence)
    if isinstance(source, IteratorValue) or (
        isinstance(unboxed, Compound) and not unboxed.is_reversible
    ):
        raise OpaqueCall(f"it reverses {unboxed.describe()}")
    items = iteration.indexed(b, source)
    return Indexed(items.length, lambda k: items.item(minus(items.length, plus(k, 1))), items.lists)


@function(sum)
def _sum(b: Builder, iterable: Value, /, start: Value = known(0)) -> Value:
    if strings.kind_of(b, b.input_objects.unboxed(scalars.present(b, start))):
        raise OpaqueCall("`sum` does not take strings")
    if isinstance(iterable, ArrayValue) and iterable.ndim > 1 and isinstance(start, Scalar):
        iterable, start = _after_the_first_row(b, arrays.in_memory(b, iterable), start)
    total = b.hidden_key("total", arrays.materialise(b, start))
    first = b.env[total]
    may_compensate = b.exact and sys.version_info >= (3, 12)
    lost = [b.hidden_key("lost", python_float(_NOTHING_LOST))] if may_compensate else []
    item_types: set[type] = set()

    def add(item: Value) -> None:
        item_types.update(getattr(item, "types", [object]))
        before = b.env[total]
        b.env[total] = arrays.materialise(b, operators.binary(b, operator.add, before, item))
        if lost and item_types & {float, complex}:
            if item_types != {float} or not _starts_a_sum_of_floats(first):
                b.refuse_if_exact("the compensated `sum` of this Python")
            terms = (scalars.as_float(b, term) for term in (b.env[lost[0]], before, item))
            b.env[lost[0]] = python_float(_with_rounding_error(b, *terms))

    iteration.each(b, iterable, add, [total, *lost])
    result = b.env[total]
    if not lost or item_types != {float}:
        return result
    error = scalars.as_float(b, b.env[lost[0]])
    return control.branch(
        b,
        op("and", op("ne", error, 0), is_finite(error)),
        lambda: operators.binary(b, operator.add, result, python_float(error)),
        lambda: result,
    )


def _after_the_first_row(b: Builder, rows: View, start: Scalar) -> tuple[Value, Value]:
    """The other rows, and the total so far, which from then on is an array."""
    views.insist(b, op("lt", 0, rows.shape[0]), "it sums an array that has no rows")
    rest = indexing.get(b, rows, SliceValue(known(1), NONE, NONE))
    return rest, operators.binary(b, operator.add, start, indexing.row(b, rows, ZERO))


def _starts_a_sum_of_floats(start: Value) -> bool:
    """From any other start, CPython adds the first item, or all of them, in the plain way."""
    return isinstance(start, Scalar) and (
        start.types == (float,) or (start.types == (int,) and start.expr == ZERO)
    )


def _with_rounding_error(b: Builder, lost: Expr, total: Expr, item: Expr) -> Expr:
    """Neumaier's correction, which `sum` makes from Python 3.12 on."""
    rounded, is_larger = b.op("add", total, item), op("le", op("abs", item), op("abs", total))
    large, small = b.let(select(is_larger, total, item)), b.let(select(is_larger, item, total))
    return b.op("add", lost, b.op("add", b.op("sub", large, rounded), small))


def _extreme(
    builtin: Callable[..., object],
    b: Builder,
    first: Value,
    /,
    *others: Value,
    key: Value = NONE,
    default: Value | None = None,
) -> Value:
    beats = operator.lt if builtin is min else operator.gt

    def ranked(item: Value) -> Value:
        item = arrays.materialise(b, item)
        return TupleValue(
            (item if key is NONE else b.call(key, [item], {}), item)[: 1 + (key is not NONE)]
        )

    def better(best: Value, candidate: Value) -> Value:
        assert isinstance(candidate, TupleValue)
        if best is NONE:
            return candidate
        held = best.value if isinstance(best, OptionalValue) else best
        assert isinstance(held, TupleValue)
        pair = (candidate.items[0], held.items[0])
        match pair:
            case Scalar(new, types, None), Scalar(old, old_types, None) if types == old_types:
                if held is best and key is NONE and scalars.is_integer(pair[0]):
                    return TupleValue((Scalar(b.op(builtin.__name__, old, new), types),))
        is_first = negate(best.present) if isinstance(best, OptionalValue) else FALSE
        if not isinstance(pair[0], Scalar):
            # Only numbers can be compared with the blank that stands for no best item.
            def contest() -> Value:
                wins = operators.truth(b, operators.binary(b, beats, *pair))
                return control.choose(b, wins, candidate, held)

            return control.branch(b, is_first, lambda: candidate, contest)
        with b.only_if(negate(is_first)):
            wins = operators.truth(b, operators.binary(b, beats, *pair))
        return control.choose(b, op("or", is_first, wins), candidate, held)

    if others and default:
        raise OpaqueCall(f"`{builtin.__name__}` takes no default with several arguments")
    iterable = TupleValue((first, *others)) if others else iteration.source_of(b, first)
    best = b.hidden_key("best", NONE)
    if default is None and not isinstance(iterable, TupleValue | Unrolled | IteratorValue):
        items = iteration.indexed(b, iterable)
        b.require(op("lt", 0, items.length), builtin, known(()))
        b.env[best] = ranked(items.item(ZERO))
        iterable = Indexed(minus(items.length, 1), lambda k: items.item(plus(k, 1)), items.lists)

    def visit(item: Value) -> None:
        candidate = ranked(item)
        b.env[best] = better(b.env[best], candidate)

    iteration.each(b, iterable, visit, [best])
    found = b.env[best]
    if found is NONE:
        return default or b.fail(builtin, known(()))
    winner = found.value if isinstance(found, OptionalValue) else found
    assert isinstance(winner, TupleValue)
    if isinstance(found, OptionalValue) and default:
        return control.choose(b, found.present, winner.items[-1], arrays.materialise(b, default))
    if isinstance(found, OptionalValue):
        b.require(found.present, builtin, known(()))
    return winner.items[-1]


FUNCTIONS.update({min: partial(_extreme, min), max: partial(_extreme, max)})


@function(any)
def _any(b: Builder, iterable: Value, /) -> Value:
    return python_bool(iteration.search(b, iterable, lambda item: operators.truth(b, item)))


@function(all)
def _all(b: Builder, iterable: Value, /) -> Value:
    fails = iteration.search(b, iterable, lambda item: negate(operators.truth(b, item)))
    return python_bool(negate(fails))


@function(list)
def _list(b: Builder, iterable: Value = TupleValue(()), /) -> Value:
    return iteration.collect(b, iterable)


@function(abs)
def _abs(b: Builder, x: Value, /) -> Value:
    return operators.unary(b, abs, x)


@function(divmod)
def _divmod(b: Builder, x: Value, y: Value, /) -> Value:
    dividend, divisor = scalars.as_scalar(b, x), scalars.as_scalar(b, y)
    if {*dividend.types, *divisor.types} <= set(PYTHON_KINDS):
        b.require(op("ne", divisor.expr, 0), divmod, dividend, divisor)
    return TupleValue(
        tuple(operators.binary(b, a, dividend, divisor) for a in (operator.floordiv, operator.mod))
    )


@function(int)
def _int(b: Builder, x: Value, /, base: Value | None = None) -> Value:
    unboxed = b.input_objects.unboxed(x)
    if base is not None:
        radix = scalars.as_constant(b, base)
        if not (strings.is_text(unboxed) and type(radix) is int and 2 <= radix <= 36):
            raise OpaqueCall("`int` with a base is compiled for a string and a base of 2 to 36")
        return numerals.parsed(b, strings.operand(b, unboxed), radix)
    if isinstance(unboxed, strings.Character):
        return chars.digit(b, unboxed)
    if strings.is_text(unboxed):
        return numerals.parsed(b, strings.operand(b, unboxed), 10)
    return whole_number("trunc", int, b, opened(x))


@function(bool)
def _bool(b: Builder, x: Value, /) -> Value:
    return python_bool(operators.truth(b, x))


@function(float)
def _float(b: Builder, x: Value, /) -> Value:
    if isinstance(x, Constant) and str(x.object).lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return known(float(x.object))
    is_itself = isinstance(x, Scalar) and x.types == (float,) and x.expr.kind is ScalarType.F64
    return x if is_itself else python_float(scalars.as_float(b, x))


@function(complex)
def _complex(b: Builder, real: Value, imag: Value | None = None) -> Value:
    if imag is None:
        return Scalar(b.let(cast(scalars.as_scalar(b, real).expr, ScalarType.C128)), (complex,))
    return Scalar(b.op("complex", scalars.as_float(b, real), scalars.as_float(b, imag)), (complex,))


def _part(name: str, b: Builder, number: Scalar) -> Value:
    def compute(one: Scalar) -> Scalar:
        result_type = type(getattr(one.type(1), name))
        expr = cast(one.expr, SCALAR_KINDS[one.type])
        if expr.kind.is_complex:
            return Scalar(b.op(name, expr), (result_type,))
        return Scalar(
            cast(expr if name == "real" else constant(expr.kind, 0), SCALAR_KINDS[result_type]),
            (result_type,),
        )

    return scalars.for_each_type(b, compute, number)


attribute(Scalar, "real")(partial(_part, "real"))
attribute(Scalar, "imag")(partial(_part, "imag"))


@method(Scalar, "conjugate")
def _conjugate(b: Builder, number: Scalar) -> Value:
    if not all(SCALAR_KINDS[option].is_inexact for option in number.types):
        raise OpaqueCall("`conjugate` is compiled for floats and complex numbers only")
    return Scalar(ufuncs.conjugate(b, number.expr), number.types, number.tag)


@method(Scalar, "item")
def _item(b: Builder, number: Scalar) -> Value:
    if number.tag is not None or number.type in PYTHON_KINDS:
        raise OpaqueCall(f"{number.describe()} has no method `item`")
    return b.call(Constant(type(number.type(1).item())), [number], {})


def _bits(name: str, b: Builder, number: Scalar) -> Value:
    if number.types != (int,):
        raise OpaqueCall(f"`{name}` is compiled for Python ints only")
    return python_int(b.op(name, scalars.as_index(b, operators.unary(b, abs, number))))


for _name in ("bit_length", "bit_count"):
    method(Scalar, _name)(partial(_bits, _name))
