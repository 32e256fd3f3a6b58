"""Scalar semantics of NumPy's ufuncs. NumPy itself resolves the types."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import WARNS
from autopar.analysis.host import inner_loops
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    all_of,
    cast,
    constant,
    is_finite,
    is_infinite,
    is_nan,
    negate,
    op,
    select,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType, kind_of_dtype
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_floats, watch_overflow
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.scalars import fits
from autopar.analysis.lowering.core.values import Scalar, known, numpy_scalar
from autopar.analysis.lowering.numpy import external
from autopar.analysis.lowering.python import complex_numbers, python_numbers

TWO_ZEROS = "NumPy has its own way to choose between 0.0 and -0.0"
_LARGEST_EXPONENT = 708.0
_SHORTCUTS = (-1, 0.5, 2)  # the exponents for which NumPy divides, takes a root or multiplies
_WEAK = (int, float, complex)
_COMPARISONS = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}
OF_OPERATOR: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
    **{action: ufunc for ufunc, action in _COMPARISONS.items()},
}


@dataclass(frozen=True)
class Loop:
    """The inner loop that NumPy picks for a ufunc and the types of its operands."""

    ufunc: np.ufunc
    operands: tuple[ScalarType, ...]
    results: tuple[ScalarType, ...]
    output: int = 0  # which of those is wanted
    body: Callable[..., Expr] | None = None  # in place of the one in `LOOPS`
    directions: tuple[tuple[int, int], ...] = ()  # see `external.on_numbers`

    @property
    def result(self) -> ScalarType:
        return self.results[self.output]

    def calls_out(self, b: Builder, operands: Sequence[Expr | None]) -> bool:
        """Whether the library's own loop is to run. None stands for an operand yet to be read."""
        ufunc, kind = self.ufunc, self.operands[0]
        if self.body:
            return False
        if ufunc not in LOOPS or (kind.is_complex and ufunc not in _ON_COMPLEX):
            return True
        if ufunc is np.power:
            exponent = operands[1]
            if kind.is_complex:
                return b.exact or not exponent or python_numbers.small_exponent(exponent) is None
            is_simple = isinstance(exponent, Const) and exponent.value in (0, 1, *_SHORTCUTS)
            return b.exact and kind.is_float and not is_simple
        if ufunc in (np.fmod, np.reciprocal):
            return not kind.is_float
        # NumPy leaves these two to the C library.
        is_libm = ufunc is np.hypot or (ufunc is np.exp and kind is ScalarType.C128)
        return b.exact and ufunc in APPROXIMATE and not is_libm

    def convert(self, b: Builder, position: int, number: Scalar) -> Expr:
        kind, expr = self.operands[position], number.expr
        if number.type is int and kind.is_integer:
            b.require(fits(expr, kind), _convert, known(kind.dtype), number)
        elif number.type is int and kind.is_inexact:
            expr = cast(expr, ScalarType.F64)
        return watch_floats(b, b.let(cast(expr, kind)), expr)

    def apply(self, b: Builder, *operands: Expr, prefix: str = "") -> Expr:
        if self.calls_out(b, operands):
            directions = dict(self.directions)
            if self.ufunc is np.power and b.exact:
                _mind_shortcuts(
                    b, operands[1], is_one_number=1 in directions, is_operator=bool(prefix)
                )
            return external.on_numbers(b, self.ufunc, operands, self.results, directions)[
                self.output
            ]
        result = b.let(cast((self.body or LOOPS[self.ufunc])(b, *operands), self.result))
        return watch_floats(b, result, *operands, operation=prefix + self.ufunc.__name__)


def _mind_shortcuts(b: Builder, exponent: Expr, *, is_one_number: bool, is_operator: bool) -> None:
    """NumPy takes them for floats if a stride is zero, and for complex arrays under `**` only."""
    is_sure = is_operator if exponent.kind.is_complex else is_one_number
    if not is_sure and (is_one_number or exponent.kind.is_float):
        is_plain = all_of(op("ne", exponent, special) for special in _SHORTCUTS)
        if is_plain == FALSE:
            b.refuse_if_exact("this power of a complex array")
        b.replay_unless(is_plain, "NumPy may take a shortcut for this exponent")


def _convert(dtype: np.dtype[Any], number: int) -> None:
    np.add(np.zeros(1, dtype), number)


@cache
def _resolve(ufunc: np.ufunc, types: tuple[type, ...]) -> Loop | None:
    kinds = [SCALAR_KINDS[option] for option in types]
    if ufunc in _COMPARISONS and all(kind.is_integer for kind in kinds) and int in types:
        # A Python int is compared by its value, whether or not it fits the other's kind.
        return Loop(
            ufunc,
            tuple(k if k is ScalarType.U64 else ScalarType.I64 for k in kinds),
            (ScalarType.BOOL,),
        )
    given = [t if t in _WEAK else kind.dtype for t, kind in zip(types, kinds, strict=True)]
    try:
        found = [
            kind_of_dtype(dtype) for dtype in ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
        ]
    except TypeError:
        return None
    resolved = [kind for kind in found if kind]
    operands, results = tuple(resolved[: ufunc.nin]), tuple(resolved[ufunc.nin :])
    return Loop(ufunc, operands, results) if resolved == found else None


def is_known(ufunc: np.ufunc) -> bool:
    return ufunc in LOOPS or (not ufunc.signature and bool(inner_loops.library_of(ufunc)))


def resolve(ufunc: np.ufunc, types: Sequence[type], output: int = 0) -> Loop:
    loop = _resolve(ufunc, tuple(types)) if is_known(ufunc) and len(types) == ufunc.nin else None
    if loop is None:
        prefix = "scipy.special." if inner_loops.library_of(ufunc) == "special" else "np."
        names = " and ".join(option.__name__ for option in types)
        raise NumpyForm(f"{prefix}{ufunc.__name__} of {names} is not compiled")
    return replace(loop, output=output) if output else loop


def on_scalars(
    b: Builder, ufunc: np.ufunc, *numbers: Scalar, is_operator: bool = False, output: int = 0
) -> Scalar:
    """A ufunc on numbers of one type each. NumPy's operators on scalars have their own code."""
    loop = resolve(ufunc, [number.type for number in numbers], output)
    loop = replace(loop, directions=((1, 0),)) if ufunc is np.power else loop
    operands = [loop.convert(b, k, number) for k, number in enumerate(numbers)]
    if b.exact and loop.operands[0].is_complex:
        loop = _on_complex_scalars(b, loop, operands, is_operator)
    if is_operator and ufunc is np.power and loop.result.is_float:
        result = python_numbers.float_power(b, *operands)
        return numpy_scalar(watch_floats(b, result, *operands, operation="scalar power"))
    if is_operator and loop.result.is_integer:
        zero, operation = constant(loop.result, 0), f"scalar {ufunc.__name__}"
        if ufunc in (np.add, np.subtract, np.multiply):
            watch_overflow(b, op(f"{ufunc.__name__[:3]}_fits", *operands), operation)
        elif ufunc is np.negative or (ufunc is np.absolute and loop.result.is_signed):
            watch_overflow(b, op("sub_fits", zero, *operands), operation)
    return numpy_scalar(loop.apply(b, *operands, prefix="scalar " * is_operator))


def _on_complex_scalars(
    b: Builder, loop: Loop, operands: Sequence[Expr], is_operator: bool
) -> Loop:
    if loop.ufunc is np.power and python_numbers.small_exponent(operands[1]) is None:
        return loop
    # Of the ufuncs, only np.square takes a lone number to its scalar loop.
    is_operator |= loop.ufunc is np.square
    body = (_SCALAR_OPERATORS if is_operator else VECTOR_LOOPS).get(loop.ufunc)
    if body:
        checks = complex_numbers.are_scalars_as_known, complex_numbers.are_arrays_as_known
        complex_numbers.require_known(b, checks[not is_operator])
    return replace(loop, body=body)


def _table_row(name: str, b: Builder, *operands: Expr) -> Expr:
    kind = operands[0].kind
    if kind.is_complex and name in ("mul", "abs"):
        b.refuse_if_exact("complex arithmetic on arrays that NumPy may round in two ways")
    if kind.is_complex and name == "div" and b.exact:
        complex_numbers.require_known(b, complex_numbers.are_scalars_as_known)
        return complex_numbers.quotient(b, *operands)
    if kind.is_complex and name == "abs":
        return python_numbers.modulus(b, *operands)
    if kind is ScalarType.BOOL and name in ("add", "mul"):
        name = "or" if name == "add" else "and"
    if not kind.is_inexact and name in ("floor", "ceil", "trunc"):
        return operands[0]
    if not kind.is_signed and not kind.is_inexact and name == "abs":
        return operands[0]
    if kind.is_integer and name in ("floordiv", "mod") and b.traps_fp:
        x, y = operands
        wraps = op("and", op("eq", x, kind.least), op("eq", y, -1)) if kind.is_signed else FALSE
        b.replay_unless(negate(op("or", op("eq", y, 0), wraps)), WARNS)
    return b.op(name, *operands)


def _compare(action: Callable[..., Any], b: Builder, x: Expr, y: Expr) -> Expr:
    compare = python_numbers.COMPARISONS[action]
    if x.kind is y.kind:
        return compare(x, y)
    # One is int64 and the other uint64. A negative one is the lesser, whatever the other is.
    signed, answer = (x, action(0, 1)) if x.kind.is_signed else (y, action(1, 0))
    as_unsigned = compare(cast(x, ScalarType.U64), cast(y, ScalarType.U64))
    return select(op("lt", signed, 0), TRUE if answer else FALSE, as_unsigned)


def _whole(exponent: Expr) -> int:
    count = python_numbers.small_exponent(exponent)
    assert count is not None, "any other is left to NumPy's loop"
    return count


def _power(b: Builder, x: Expr, y: Expr) -> Expr:
    if x.kind.is_complex:
        count = _whole(y)
        return python_numbers.multiplied_out(partial(b.op, "mul"), x, count)
    exponent = python_numbers.small_exponent(y)
    if x.kind.is_integer and exponent is None:
        b.require(op("le", 0, y), np.power, numpy_scalar(x), numpy_scalar(y))
        return b.op("power", x, y)
    if exponent is not None and (x.kind.is_integer or exponent <= 2):
        return python_numbers.multiplied_out(lambda p, q: b.op("mul", p, q), x, exponent)
    if isinstance(y, Const) and y.value in (0.5, -1):
        return b.op("sqrt", x) if y.value == 0.5 else b.op("div", 1, x)
    return python_numbers.float_power(b, x, y)


def _extreme(name: str, keeps_nan: bool, b: Builder, x: Expr, y: Expr) -> Expr:
    if x.kind is ScalarType.BOOL:
        return op("or" if name == "max" else "and", x, y)
    if x.kind.is_integer:
        return b.op(name, x, y)
    if b.exact and not (keeps_nan and _do_ties_go_to_the_second()):
        signs = [op("copysign", 1, operand) for operand in (x, y)]
        b.replay_unless(op("or", op("ne", x, y), op("eq", *signs)), TWO_ZEROS)
    beats = op("lt", y, x) if name == "max" else op("lt", x, y)
    return select(op("or", beats, is_nan(x if keeps_nan else y)), x, y)


@cache
def _do_ties_go_to_the_second() -> bool:
    """Whether ties give the second operand, as on x86. `np.fmax` and `np.fmin` vary in an array."""
    zeros = [np.resize(np.array([0.0, -0.0], dtype), 67) for dtype in "fd"]
    return all(
        (np.signbit(ufunc(-zero[::step], zero[::step])) == np.signbit(zero[::step])).all()
        for ufunc in (np.maximum, np.minimum)
        for zero in zeros
        for step in (1, -3)
    )


def _sign(b: Builder, x: Expr) -> Expr:
    unless_positive = select(op("lt", x, 0), constant(x.kind, -1), b.op("add", x, 0))
    return select(op("lt", 0, x), constant(x.kind, 1), b.let(unless_positive))


def _logical(name: str, b: Builder, *operands: Expr) -> Expr:
    return op(name, *(cast(operand, ScalarType.BOOL) for operand in operands))


def _scaled(ufunc: np.ufunc, b: Builder, x: Expr) -> Expr:
    return b.op("mul", x, float(ufunc(x.kind.dtype.type(1))))


def conjugate(b: Builder, z: Expr) -> Expr:
    return b.op("complex", op("real", z), op("neg", op("imag", z))) if z.kind.is_complex else z


def polar(b: Builder, size: Expr, angle: Expr) -> Expr:
    complex_numbers.require_known(b, complex_numbers.is_polar_as_known)
    real, imaginary = (b.op("mul", size, b.op(name, angle)) for name in ("cos", "sin"))
    result = b.op("complex", real, imaginary)
    b.replay_unless(is_finite(result), "a complex result is not finite")
    return result


def exponential(b: Builder, x: Expr) -> Expr:
    if b.exact:
        b.replay_unless(op("le", op("real", x), _LARGEST_EXPONENT), "an exponential is huge")
    if x.kind.is_complex:
        return polar(b, b.op("exp", op("real", x)), b.op("imag", x))
    return b.op("exp", x)


LOOPS: dict[np.ufunc, Callable[..., Expr]] = {
    **{getattr(np, r.numpy): partial(_table_row, r.name) for r in TABLE.values() if r.numpy},
    **{ufunc: partial(_compare, action) for ufunc, action in _COMPARISONS.items()},
    np.exp: exponential,
    np.power: _power,
    np.square: lambda b, x: _table_row("mul", b, x, x),
    np.reciprocal: lambda b, x: b.op("div", 1, x),
    np.positive: lambda b, x: x,
    np.fabs: partial(_table_row, "abs"),
    np.sign: _sign,
    np.conjugate: conjugate,
    np.maximum: partial(_extreme, "max", True),
    np.minimum: partial(_extreme, "min", True),
    np.fmax: partial(_extreme, "max", False),
    np.fmin: partial(_extreme, "min", False),
    np.logical_and: partial(_logical, "and"),
    np.logical_or: partial(_logical, "or"),
    np.logical_xor: partial(_logical, "xor"),
    np.logical_not: partial(_logical, "not"),
    np.isnan: lambda b, x: is_nan(x),
    np.isinf: lambda b, x: is_infinite(x),
    np.isfinite: lambda b, x: is_finite(x),
    np.signbit: lambda b, x: op("lt", b.op("copysign", 1, x), 0),
    **{u: partial(_scaled, u) for u in (np.radians, np.deg2rad, np.degrees, np.rad2deg)},
}
# For the very bits of complex numbers.
VECTOR_LOOPS: dict[np.ufunc, Callable[..., Expr]] = {
    np.multiply: complex_numbers.array_product,
    np.square: lambda b, z: complex_numbers.array_product(b, z, z),
    np.absolute: complex_numbers.array_modulus,
}
_SCALAR_OPERATORS: dict[np.ufunc, Callable[..., Expr]] = {
    np.multiply: lambda b, x, y: b.op("mul", x, y),
    np.power: lambda b, z, n: complex_numbers.scalar_power(b, z, _whole(n)),
    np.absolute: python_numbers.modulus,
}
APPROXIMATE = frozenset(
    {np.power, *(getattr(np, r.numpy) for r in TABLE.values() if r.in_libm and r.numpy)}
)
_ON_COMPLEX = frozenset(
    getattr(np, name)
    for name in [
        "add",
        "subtract",
        "multiply",
        "divide",
        "negative",
        "positive",
        "absolute",
        "square",
        "power",
        "exp",
        "conjugate",
        "equal",
        "not_equal",
        "isnan",
        "isinf",
        "isfinite",
    ]
)
