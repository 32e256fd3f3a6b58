"""Tagged unions of numeric types, and conversions between scalar types."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import (
    TRUE,
    all_of,
    between,
    cast,
    constant,
    is_finite,
    is_nan,
    op,
    select,
)
from autopar.analysis.ir.types import (
    EXACT_IN_A_FLOAT,
    PYTHON_KINDS,
    SCALAR_KINDS,
    TAGGED_TYPES,
    ScalarType,
    kind_of_dtype,
)
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_floats
from autopar.analysis.lowering.core.refusals import NumpyForm, PythonObject
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
    OptionalValue,
    Scalar,
    TupleValue,
    Value,
    known,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim, opened

TAG_KIND = ScalarType.U8


def tag_of(number: Scalar) -> Expr:
    return number.tag or Const(TAG_KIND, TAGGED_TYPES.index(number.type))


def alternatives(number: Scalar) -> Iterator[tuple[Expr, Scalar]]:
    """The number as each type that it may have, with the condition under which it has it."""
    for option in number.types:
        has_it = op("eq", number.tag, TAGGED_TYPES.index(option)) if number.tag else TRUE
        yield has_it, Scalar(number.expr, (option,))


def common_kind(first: ScalarType, second: ScalarType) -> ScalarType:
    """The kind that holds both; failing that, the one that holds all but extreme values."""
    if first.holds(second) or second.holds(first):
        return first if first.holds(second) else second
    if first.is_integer and second.is_integer:
        return ScalarType.I64
    return ScalarType.C128 if first.is_complex or second.is_complex else ScalarType.F64


def represents(kind: ScalarType, number: Any) -> bool:
    if isinstance(number, complex) and not kind.is_complex:
        return False
    if isinstance(number, float) and not kind.is_inexact:
        return False
    return bool(constant(kind, number).value == number) or number != number


def fits(number: Expr, kind: ScalarType) -> Expr:
    """Whether an integer is in the range of an integer kind."""
    if kind.holds(number.kind):
        return TRUE
    if number.kind is ScalarType.U64:
        return op("le", number, kind.most)
    return between(kind.least, cast(number, ScalarType.I64), min(kind.most, ScalarType.I64.most))


def embed(b: Builder, number: Expr, kind: ScalarType) -> Expr:
    """Converts a number to another scalar type. The region is replayed if that is inexact."""
    if not (
        kind.holds(number.kind) or (isinstance(number, Const) and represents(kind, number.value))
    ):
        if number.kind.is_integer and kind.is_integer:
            survives = fits(number, kind)
        elif number.kind is ScalarType.I64 and kind.part is ScalarType.F64:
            survives = between(-EXACT_IN_A_FLOAT, number, EXACT_IN_A_FLOAT)
        else:
            back = cast(cast(number, kind), number.kind)
            survives = op("or", op("eq", back, number), is_nan(number))
        b.replay_unless(survives, "a variable holds numbers that no one machine type can")
    return b.let(cast(number, kind))


def for_each_type(b: Builder, compute: Callable[..., Scalar], *numbers: Scalar) -> Scalar:
    """Applies an operation that is defined on numbers of one type each.

    Usually every combination of types leads to the same instructions, and only the tag differs.
    """
    if all(number.tag is None for number in numbers):
        return compute(*numbers)
    cases: list[tuple[Expr, Scalar]] = []
    greatest_tag_wins = True
    for combination in itertools.product(*map(alternatives, numbers)):
        condition = all_of(has_it for has_it, _ in combination)
        operands = [number for _, number in combination]
        with b.only_if(condition):
            result = compute(*operands)
        cases.append((condition, result))
        greatest = max((operand.type for operand in operands), key=TAGGED_TYPES.index)
        greatest_tag_wins &= result.types == (greatest,)
    kind = reduce(common_kind, (result.expr.kind for _, result in cases))
    payloads = []
    for condition, result in cases:
        with b.only_if(condition):
            payloads.append((condition, embed(b, result.expr, kind)))
    types = {option for _, result in cases for option in result.types}
    tag = None
    if len(types) > 1 and greatest_tag_wins:
        tag = b.let(reduce(lambda x, y: op("max", x, y), map(tag_of, numbers)))
    elif len(types) > 1:
        tag = _pick(b, [(condition, tag_of(result)) for condition, result in cases])
    return Scalar(_pick(b, payloads), tuple(sorted(types, key=TAGGED_TYPES.index)), tag)


def _pick(b: Builder, cases: Sequence[tuple[Expr, Expr]]) -> Expr:
    result = cases[-1][1]
    for condition, value in cases[:-1]:
        result = b.let(select(condition, value, result))
    return result


def present(b: Builder, value: Value) -> Value:
    """The value, for a use that None would not survive."""
    while isinstance(value, OptionalValue):
        b.replay_unless(value.present, "a value is None where a number is needed")
        value = value.value
    return value


def as_scalar(b: Builder, value: Value) -> Scalar:
    value = present(b, value)
    if not isinstance(value, Scalar):
        raise PythonObject(f"it needs a number here, and has {value.describe()}")
    return value


def as_real(b: Builder, value: Value) -> Scalar:
    """For a use to which an instance of a subclass of `int` is the same as that int."""
    value = present(b, value)
    return (value.as_number(b) if isinstance(value, Compound) else None) or as_scalar(b, value)


def is_integer(value: Value, *, or_bool: bool = False) -> bool:
    return isinstance(value, Scalar) and all(
        SCALAR_KINDS[option].is_integer or (or_bool and option is bool) for option in value.types
    )


def as_index(b: Builder, value: Value) -> Expr:
    """What `operator.index` gives."""
    number = as_real(b, opened(value))
    if not is_integer(number, or_bool=True):
        raise PythonObject(f"it needs an integer here, and has {number.describe()}")
    b.replay_unless(fits(number.expr, ScalarType.I64), "an integer outgrows 64 bits")
    return b.let(cast(number.expr, ScalarType.I64))


def as_float(b: Builder, value: Value) -> Expr:
    number = as_real(b, opened(value))
    if any(SCALAR_KINDS[option].is_complex for option in number.types):
        raise PythonObject(f"it needs a real number here, and has {number.describe()}")
    return b.let(cast(number.expr, ScalarType.F64))


def as_constant(b: Builder, value: Value) -> Any:
    """The Python object for an argument that shapes the code, such as an axis or a dtype."""
    if isinstance(value, Constant):
        return value.object
    if isinstance(value, TupleValue):
        return tuple(as_constant(b, item) for item in value.items)
    if isinstance(value, Scalar) and value.tag is None:
        if isinstance(value.expr, Const):
            return value.type(value.expr.value)
        sample = None if value.expr.kind.is_inexact else b.assumptions.sample(value.expr)
        if sample is not None:
            b.assumptions.assume(op("eq", value.expr, sample))
            return value.type(sample)
        b.refine_and_restart(*(f for v, f in b.short_loops.items() if v in value.expr.variables))
    raise PythonObject(f"it needs a constant here, and has {value.describe()}")


def as_kind(b: Builder, dtype: Value) -> ScalarType:
    given = as_constant(b, dtype)
    try:
        kind = kind_of_dtype(np.dtype(given))
    except (TypeError, ValueError):
        kind = None
    if kind is None:
        raise NumpyForm(f"the dtype {given!r} is not compiled")
    return kind


def to_int(b: Builder, number: Expr, action: Callable[..., Any], *operands: Value) -> Expr:
    """A float as an int, toward zero. `action` raises the error for infinity and NaN."""
    b.require(is_finite(number), action, *operands)
    b.replay_unless(op("lt", op("abs", number), 2.0**63), "an integer outgrows 64 bits")
    return b.read(cast(number, ScalarType.I64))


def store_into(dtype: np.dtype[Any], number: Any) -> None:
    np.empty(1, dtype)[0] = number


def as_element(b: Builder, value: Value, kind: ScalarType) -> Expr:
    """What assigning a number to an element of an array of this kind stores."""

    def convert(number: Scalar) -> Scalar:
        source, expr = SCALAR_KINDS[number.type], number.expr
        if source.is_complex and not kind.is_complex:
            raise NumpyForm(f"it stores a complex number in an array of {kind.value}")
        # NumPy's own scalars wrap into unsigned kinds; all else goes through a Python int.
        if kind.is_signed or (kind.is_unsigned and number.type in PYTHON_KINDS):
            in_range = _truncates_into(b, expr, kind) if source.is_float else fits(expr, kind)
            b.require(in_range, store_into, known(kind.dtype), number)
        elif source.is_integer and kind.is_integer:
            expr = cast(expr, source)
        elif kind.is_integer:
            return Scalar(convert_element(b, b.let(cast(expr, source)), kind), (kind.dtype.type,))
        elif number.type is int and kind.is_inexact:
            expr = cast(expr, ScalarType.F64)
        return Scalar(watch_floats(b, b.let(cast(expr, kind)), expr), (kind.dtype.type,))

    if isinstance(value, ZeroDim) and (kind.is_inexact or kind.holds(value.kind)):
        value = value.number
    return for_each_type(b, convert, as_real(b, value)).expr


def _truncates_into(b: Builder, number: Expr, kind: ScalarType) -> Expr:
    whole = b.op("trunc", cast(number, ScalarType.F64))
    return op("and", op("le", float(kind.least), whole), op("lt", whole, float(kind.most + 1)))


def convert_element(b: Builder, element: Expr, kind: ScalarType) -> Expr:
    """What `astype` makes of one element."""
    if element.kind.is_complex and not kind.is_complex:
        raise NumpyForm(f"it casts complex numbers to {kind.value}")
    if element.kind.is_float and kind.is_integer:
        # Out of range, C leaves the result open, and NumPy's depends on the processor.
        b.replay_unless(_truncates_into(b, element, kind), f"a float does not fit {kind.value}")
    return watch_floats(b, b.let(cast(element, kind)), element)
