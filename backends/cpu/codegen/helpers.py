"""LLVM helpers: operations too long to write at each use, defined once in each module."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable
from functools import cache

from autopar.backends.llvm import maths
from autopar.backends.llvm.builder import F32, F64, I1, I32, I64, WORD, Function, SsaValue

# An error that is this much larger and still rounds away is under 0.48 ulp.
_ZIV_FACTOR = 0.5 / 0.48
_MODEST_SQUARE = 2.0**128
_MARGIN = 2.0**-40  # relative: far above the rounding errors of a square and of `hypot`


def _helper(
    name: str, result: str, body: Callable[..., SsaValue], *operands: SsaValue, attributes: str = ""
) -> SsaValue:
    caller, symbol = operands[0].function, f"{name}.{operands[0].type}"
    if not caller.module.defines(symbol):
        types = [operand.type for operand in operands]
        pure = f"memory(none) willreturn {attributes}"
        with caller.module.function(symbol, result, types, attributes=pure) as f:
            f.ret(body(*f.arguments))
    return caller.call(symbol, result, *operands)


def with_overflow(operation: str, x: SsaValue, y: SsaValue) -> tuple[SsaValue, SsaValue]:
    """The wrapped result of "sadd", "umul" or the like, and whether it wrapped."""
    f = x.function
    pair = f.call(f"llvm.{operation}.with.overflow.{x.type}", f"{{ {x.type}, i1 }}", x, y)
    return f.emit(x.type, f"extractvalue {pair}, 0"), f.emit(I1, f"extractvalue {pair}, 1")


def integer_power(name: str, base: SsaValue, exponent: SsaValue) -> SsaValue:
    def by_squaring(x: SsaValue, n: SsaValue) -> SsaValue:
        f = x.function
        result, square, left = f.variable(x.type, 1), f.variable(x.type, x), f.variable(n.type, n)
        has_wrapped = f.variable(I1, 0)
        with f.forever() as done:
            with f.when((left.get() & 1).ne(0)):
                product, wraps = with_overflow("smul", result.get(), square.get())
                result.set(product)
                has_wrapped.set(has_wrapped.get() | wraps)
            left.set(left.get().binary("lshr", 1))
            f.jump_if(left.get().eq(0), done)
            product, wraps = with_overflow("smul", square.get(), square.get())
            square.set(product)
            has_wrapped.set(has_wrapped.get() | wraps)
        return result.get() if name == "power" else ~has_wrapped.get()

    return _helper(name, base.type if name == "power" else I1, by_squaring, base, exponent)


def _remainder(x: SsaValue, y: SsaValue) -> SsaValue:
    """C's `fmod`, which is slow. A modest quotient is at most one too large, and the rest exact."""
    f = x.function
    size, step = f.intrinsic("fabs", x), f.intrinsic("fabs", y)
    times = f.intrinsic("trunc", size / step)
    result = f.variable(x.type)
    with f.block() as done:
        with f.when((times < 2.0 ** (21 if x.type == F32 else 50)) & (step < math.inf)):
            rest = f.intrinsic("fma", -times, step, size)
            result.set(f.intrinsic("copysign", rest + (rest < 0).select(step, x.like(0)), x))
            f.jump(done)
        result.set(x.binary("frem", y))
    return result.get()


def float_division(name: str, dividend: SsaValue, divisor: SsaValue) -> SsaValue:
    """Python's and NumPy's `//` or `%`: from C's exact remainder, moved to the divisor's side."""

    def divide(x: SsaValue, y: SsaValue) -> SsaValue:
        f = x.function
        if name == "mod":
            # Periodic boundaries seldom have more than one period to take off, which is exact.
            with f.when((-y < x) & (x * 0.5 < y)):
                f.ret(x + (x < 0).select(y, (x < y).select(x.like(0), -y)))
        remainder = _remainder(x, y)
        is_on_wrong_side = remainder.ne(0) & ((y < 0) ^ (remainder < 0))
        if name == "mod":
            moved = is_on_wrong_side.select(remainder + y, remainder)
            return remainder.eq(0).select(f.intrinsic("copysign", x.like(0), y), moved)
        quotient = (x - remainder) / y
        quotient = is_on_wrong_side.select(quotient - 1, quotient)
        whole = f.intrinsic("floor", quotient)
        whole = (quotient - whole > 0.5).select(whole + 1, whole)
        whole = quotient.eq(0).select(f.intrinsic("copysign", x.like(0), x / y), whole)
        return y.eq(0).select(x / y, whole)

    return _helper(name, dividend.type, divide, dividend, divisor)


def from_libm(name: str, *operands: SsaValue) -> SsaValue:
    x, y = operands[0], operands[-1]
    if name == "pow" and x.type == F64 and y.ref == x.like(2).ref and is_libm_within_bounds():
        return _helper("square", F64, _square, x, attributes="alwaysinline")
    return _call_libm(name, *operands)


def _square(x: SsaValue) -> SsaValue:
    """libm's `pow(x, 2)`, by Ziv's rounding test: it is `x * x` unless that is nearly a tie."""
    f, square = x.function, x * x
    error = f.intrinsic("fma", x, x, -square)
    is_clear = (square + error * _ZIV_FACTOR).eq(square)
    is_modest = (square < _MODEST_SQUARE) & ((square > 1 / _MODEST_SQUARE) | x.eq(0))
    with f.when(~(is_clear & is_modest), rare=True):
        f.ret(_call_libm("pow", x, x.like(2)))
    return square


def hypot_against(x: SsaValue, y: SsaValue, radius: SsaValue) -> SsaValue:
    """A floating-point filter: libm is called only close to the circle."""

    def filtered(x: SsaValue, y: SsaValue, radius: SsaValue) -> SsaValue:
        f, guess = x.function, (x * x + y * y) * (x.like(1) / radius)
        is_clear = (f.intrinsic("fabs", guess - radius) > radius * _MARGIN) & (guess < math.inf)
        with f.when(~is_clear, rare=True):
            f.ret(_call_libm("hypot", x, y))
        return guess

    return _helper("hypot_against", F64, filtered, x, y, radius, attributes="alwaysinline")


@cache
def is_libm_within_bounds() -> bool:
    """Since version 2.28, glibc's `pow` is within 0.515 ulp of a modest result, and its other
    elementary functions are as `maths.certified` takes them to be.
    """
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (AttributeError, OSError, ValueError):
        return False
    return [int(part) for part in re.findall(r"\d+", version)] >= [2, 28]


def _call_libm(name: str, *operands: SsaValue) -> SsaValue:
    f, type = operands[0].function, operands[0].type
    symbol = name + "f" * (type == F32)
    # Left to itself, LLVM would turn pow(x, 2) into a product, whose last bit may differ.
    f.module.declare(
        symbol, type, [type] * len(operands), "nobuiltin nounwind memory(none) willreturn"
    )
    return f.call(symbol, type, *operands)


def elementary(name: str, *operands: SsaValue, is_wide: bool) -> SsaValue:
    """Gives the same bits whether or not the loop is vectorised, so equal arguments agree."""
    if name not in maths.names():
        return from_libm(name, *operands)
    if is_wide:
        return maths.emit(name, *operands)[0]

    def one_lane(*arguments: SsaValue) -> SsaValue:
        result, is_hard = maths.emit(name, *arguments)
        if is_hard is not None:
            with result.function.when(is_hard, rare=True):
                result.function.ret(from_libm(name, *arguments))
        return result

    return _helper(f"scalar.{name}", operands[0].type, one_lane, *operands, attributes="noinline")


def monotonic_nanoseconds(f: Function) -> SsaValue:
    timespec = f.reserve("[2 x i64]")
    f.call("clock_gettime", I32, f.constant(I32, time.CLOCK_MONOTONIC), timespec)
    return timespec.load(I64) * 1_000_000_000 + (timespec + WORD).load(I64)
