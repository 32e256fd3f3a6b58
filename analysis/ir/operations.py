"""The table of the IR's operations: one row each, with what every pass needs to know of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.nodes import Expr, Op
from autopar.analysis.ir.types import ScalarType


@dataclass(frozen=True)
class Operation:
    name: str
    cost: float = 1  # in simple instructions
    fold: Callable[..., Any] | None = None  # its value on integers and bools, before wrapping
    identity: Callable[[ScalarType], Any] | None = (
        None  # present if it is associative and commutative
    )
    in_libm: bool = False  # the name is that of a C function, accurate to an ulp or two
    math: str | None = None  # its name in the math module
    numpy: str | None = None  # the name of its ufunc


def _greatest(kind: ScalarType) -> Any:
    return math.inf if kind.is_float else kind.most


def _least(kind: ScalarType) -> Any:
    return -math.inf if kind.is_float else kind.least


def _zero(kind: ScalarType) -> Any:
    # Adding -0.0 changes nothing, whereas adding 0.0 would turn -0.0 into 0.0.
    return complex(-0.0, -0.0) if kind.is_complex else -0.0 if kind.is_float else 0


def _libm(name: str, cost: float, numpy: str | None = None, *, in_math: bool = True) -> Operation:
    return Operation(name, cost, in_libm=True, math=name if in_math else None, numpy=numpy)


_ROWS = (
    Operation("add", 1, operator.add, _zero, numpy="add"),
    Operation("sub", 1, operator.sub, numpy="subtract"),
    Operation("mul", 1, operator.mul, lambda kind: 1, numpy="multiply"),
    Operation("div", 4, numpy="divide"),
    # Both round toward minus infinity. On integers, a zero divisor gives zero.
    Operation("floordiv", 8, lambda a, b: a // b if b else 0, numpy="floor_divide"),
    Operation("mod", 8, lambda a, b: a % b if b else 0, numpy="remainder"),
    # The same for an integer that is not negative, and a positive divisor.
    Operation("quotient", 6, lambda a, b: a // b if b else 0),
    Operation("remainder", 6, lambda a, b: a % b if b else 0),
    # The exact product of two int64s, modulo a positive one.
    Operation("mul_mod", 30, lambda a, b, m: a * b % max(m, 1)),
    Operation("power", 10, lambda a, b: pow(a, max(b, 0), 1 << 64)),  # of integers
    Operation("neg", 1, operator.neg, numpy="negative"),
    Operation("abs", 1, abs, math="fabs", numpy="absolute"),
    Operation("and", 1, operator.and_, lambda kind: -1, numpy="bitwise_and"),
    Operation("or", 1, operator.or_, lambda kind: 0, numpy="bitwise_or"),
    Operation("xor", 1, operator.xor, lambda kind: 0, numpy="bitwise_xor"),
    Operation("not", 1, numpy="invert"),
    # A count that is negative, or not below the width, shifts every bit out.
    Operation("shl", 1, lambda a, b: a << b if 0 <= b < 64 else 0, numpy="left_shift"),
    Operation("shr", 1, lambda a, b: a >> (b if 0 <= b < 64 else 64), numpy="right_shift"),
    Operation("bit_length", 1, int.bit_length),
    Operation("bit_count", 1, int.bit_count),
    # On floats, these two give NaN if either operand is NaN.
    Operation("min", 1, min, _greatest),
    Operation("max", 1, max, _least),
    Operation("lt", 1, operator.lt),
    Operation("le", 1, operator.le),
    Operation("eq", 1, operator.eq),
    Operation("ne", 1, operator.ne),
    Operation("identical"),  # whether two floats have the same bits
    Operation("select"),
    Operation("cast"),  # a float that does not fit its integer kind gives some value of that kind
    # Whether the operation on integers would not wrap.
    Operation("add_fits"),
    Operation("sub_fits"),
    Operation("mul_fits"),
    Operation("power_fits", 10),
    Operation("saturating_add"),  # of unsigned integers
    # An index with the length added if it is negative, and whether an index is in bounds.
    Operation("wrap", 1, lambda index, length: index + length if index < 0 else index),
    Operation("within", 1, lambda index, length: 0 <= index < length),
    Operation("offset", 1, operator.add),  # a pointer plus bytes
    # Whether two arrays share no byte: their owners, then the limits of each.
    Operation("disjoint", 2, lambda _a, _b, a0, a1, b0, b1: a1 <= b0 or b1 <= a0),
    Operation("complex", 0),
    Operation("real", 0),
    Operation("imag", 0),
    Operation("sqrt", 6, math="sqrt", numpy="sqrt"),
    Operation("floor", 1, numpy="floor"),
    Operation("ceil", 1, numpy="ceil"),
    Operation("trunc", 1, numpy="trunc"),
    Operation("rint", 1, numpy="rint"),
    Operation("copysign", 1, math="copysign", numpy="copysign"),
    Operation("fma", 1),  # the product of two floats plus a third, rounded once
    Operation("binade", 1),  # the greatest power of two that is not above a normal float64
    # Of x, y and r: a number that compares with r, and with infinity, as hypot(x, y) does.
    Operation("hypot_against", 8),
    Operation("fmod", 30, math="fmod", numpy="fmod"),
    # For random draws, whose bits must not change: a sum that is never regrouped.
    Operation("ordered_add"),
    _libm("exp", 15, "exp"),
    _libm("exp2", 15, "exp2"),
    _libm("expm1", 20, "expm1"),
    _libm("log", 20, "log"),
    _libm("log2", 20, "log2"),
    _libm("log10", 20, "log10"),
    _libm("log1p", 25, "log1p"),
    _libm("sin", 25, "sin"),
    _libm("cos", 25, "cos"),
    _libm("tan", 35, "tan"),
    _libm("asin", 30, "arcsin"),
    _libm("acos", 30, "arccos"),
    _libm("atan", 30, "arctan"),
    _libm("atan2", 40, "arctan2"),
    _libm("sinh", 30, "sinh"),
    _libm("cosh", 30, "cosh"),
    _libm("tanh", 30, "tanh"),
    _libm("asinh", 40, "arcsinh"),
    _libm("acosh", 40, "arccosh"),
    _libm("atanh", 40, "arctanh"),
    _libm("cbrt", 30, "cbrt"),
    _libm("erf", 30),
    _libm("erfc", 40),
    _libm("pow", 50),
    _libm("hypot", 15, "hypot", in_math=False),  # math.hypot is CPython's own code
)

TABLE = {row.name: row for row in _ROWS}
# The C library's own, where `exact=False` must not put an approximation.
TABLE |= {f"libm_{r.name}": Operation(f"libm_{r.name}", 30) for r in _ROWS if r.in_libm}
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
OVERFLOW_TESTS = frozenset({"add_fits", "sub_fits", "mul_fits", "power_fits"})
PREDICATES = COMPARISONS | OVERFLOW_TESTS | {"within", "disjoint", "identical"}

# For these the processor raises the floating-point flags that it would under NumPy.
RAISE_FP_FLAGS = frozenset({"add", "sub", "mul", "div", "sqrt", "cast", "pow", "complex"})


def may_raise_flags(expr: Expr) -> bool:
    if not (isinstance(expr, Op) and expr.kind.is_inexact and expr.name in RAISE_FP_FLAGS):
        return False
    return expr.name != "cast" or expr.operands[0].kind.part.size > expr.kind.part.size < 8
