"""Instruction selection: the IR's operations in LLVM. A complex number is a pair of values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import helpers
from autopar.backends.cpu.codegen.mul_mod import mul_mod
from autopar.backends.llvm.builder import F32, F64, I1, I64, PTR, SsaValue

Parts: TypeAlias = tuple[SsaValue, ...]

_TYPES = {ScalarType.BOOL: I1, ScalarType.F32: F32, ScalarType.F64: F64, ScalarType.POINTER: PTR}
_EXPONENT_BITS = 0x7FF << 52
_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    **{"abs": "fabs", "rint": "roundeven", "min": "minimum", "max": "maximum"},
}


def type_of(kind: ScalarType) -> str:
    """The type of each of a number's parts."""
    return _TYPES.get(kind.part) or f"i{8 * kind.size}"


def convert(number: Parts, source: ScalarType, target: ScalarType) -> Parts:
    first, to = number[0], type_of(target)
    if target is ScalarType.BOOL:
        return (first.ne(0) | number[1].ne(0) if source.is_complex else first.ne(0),)
    if target.is_complex:
        parts = [convert((part,), source.part, target.part)[0] for part in number]
        return parts[0], parts[1] if source.is_complex else parts[0].like(0)
    if ScalarType.POINTER in (source, target):
        return (first.convert("ptrtoint" if source is ScalarType.POINTER else "inttoptr", to),)
    if source.is_inexact and target.is_float:
        return (first.convert("fpext" if to == F64 else "fptrunc", to),)
    if source.is_inexact:
        whole = first.convert("fptosi" if target.is_signed else "fptoui", to)
        return (first.function.emit(to, f"freeze {whole}"),)
    if target.is_float:
        return (first.convert("sitofp" if source.is_signed else "uitofp", to),)
    widening = "sext" if source.is_signed else "zext"
    return (first.convert("trunc" if target.size < source.size else widening, to),)


def apply(name: str, kind: ScalarType, operands: list[Parts], *, flags: str = "") -> Parts:
    """`kind` is that of the last operand. `flags` are LLVM's fast-math flags."""
    if name == "select":
        (condition,), chosen, otherwise = operands
        return tuple(map(condition.select, chosen, otherwise))
    if kind.is_complex:
        return _on_complex(name, operands[0], operands[-1], flags)
    values = [value for (value,) in operands]
    if name == "complex":
        return tuple(values)
    if name == "disjoint":
        low, high, other_low, other_high = values[2:]
        return ((high <= other_low) | (other_high <= low),)
    if name == "mul_mod":
        return (mul_mod(*values),)
    if name == "identical":
        first, second = (value.convert("bitcast", f"i{8 * kind.size}") for value in values)
        return (first.eq(second),)
    if name in ("eq", "ne"):
        return (getattr(values[0], name)(values[1]),)
    if kind.is_float:
        return (_on_floats(name, values, flags),)
    return (_on_integers(name, values[0], values[-1], kind.is_signed),)


def _on_floats(name: str, values: list[SsaValue], flags: str) -> SsaValue:
    x, y = values[0], values[-1]
    if name in _FLOAT_INSTRUCTIONS:
        return x.binary(f"{_FLOAT_INSTRUCTIONS[name]} {flags}", y)
    if name in ("min", "max") and flags:
        wins = x.function.emit(
            I1, f"fcmp nnan nsz {'olt' if name == 'min' else 'ogt'} {x}, {y.ref}"
        )
        return x.function.emit(x.type, f"select nnan nsz {wins}, {x}, {y}")
    if name in _FLOAT_INTRINSICS:
        return x.function.intrinsic(_FLOAT_INTRINSICS[name], *values)
    if name == "hypot_against":
        return helpers.hypot_against(*values)
    if name == "binade":
        return (x.convert("bitcast", I64) & _EXPONENT_BITS).convert("bitcast", F64)
    if name == "ordered_add":
        return x + y
    if name.startswith("libm_"):
        return helpers.from_libm(name.removeprefix("libm_"), *values)
    if name in ("lt", "le"):
        return x.compare(f"o{name}", y)
    if name in ("floordiv", "mod"):
        return helpers.float_division(name, x, y)
    return {"neg": lambda: -x, "fmod": lambda: x.binary("frem", y), "real": lambda: x}[name]()


def _on_complex(name: str, x: Parts, y: Parts, flags: str) -> Parts:
    (a, b), (c, d) = x, y
    if name in ("add", "sub"):
        return _on_floats(name, [a, c], flags), _on_floats(name, [b, d], flags)
    results: dict[str, Callable[[], Parts]] = {
        "real": lambda: (a,),
        "imag": lambda: (b,),
        "neg": lambda: (-a, -b),
        "eq": lambda: (a.eq(c) & b.eq(d),),
        "ne": lambda: (a.ne(c) | b.ne(d),),
        "mul": lambda: (a * c - b * d, a * d + b * c),
        "div": lambda: _complex_quotient(a, b, c, d),
    }
    return results[name]()


def _complex_quotient(a: SsaValue, b: SsaValue, c: SsaValue, d: SsaValue) -> Parts:
    """Smith's method, which scales by the divisor's larger part so that nothing overflows early."""
    size, other_size = (a.function.intrinsic("fabs", part) for part in (c, d))
    is_flat, is_zero = size >= other_size, c.eq(0) & d.eq(0)
    large, small = is_flat.select(c, d), is_flat.select(d, c)
    ratio = small / large
    scale = is_zero.select(size, large + small * ratio)
    real = is_flat.select(a + b * ratio, a * ratio + b)
    imaginary = is_flat.select(b - a * ratio, b * ratio - a)
    return is_zero.select(a, real) / scale, is_zero.select(b, imaginary) / scale


def _on_integers(name: str, x: SsaValue, y: SsaValue, is_signed: bool) -> SsaValue:
    f, sign = x.function, "s" if is_signed else "u"
    if name in ("add", "sub", "mul", "and", "or", "xor"):
        return x.binary(name, y)
    if name in ("lt", "le"):
        return x.compare(sign + name, y)
    if name in ("min", "max"):
        return f.intrinsic(sign + name, x, y)
    if name in ("add_fits", "sub_fits", "mul_fits"):
        return _fits(sign + name[:3], x, y)
    if name in ("power", "power_fits"):
        return helpers.integer_power(name, x, y)
    if name in ("floordiv", "mod", "quotient", "remainder"):
        return _division(name, x, y, is_signed and name in ("floordiv", "mod"))
    if name in ("shl", "shr"):
        return _shift(name, x, y, is_signed)
    results: dict[str, Callable[[], SsaValue]] = {
        "saturating_add": lambda: f.intrinsic("uadd.sat", x, y),
        "neg": lambda: -x,
        "not": lambda: ~x,
        "real": lambda: x,
        "abs": lambda: f.intrinsic("abs", x, f.constant(I1, 0)) if is_signed else x,
        "bit_length": lambda: 64 - f.intrinsic("ctlz", x, f.constant(I1, 0)),
        "bit_count": lambda: f.intrinsic("ctpop", x),
        "wrap": lambda: (x < 0).select(x + y, x),
        "within": lambda: x.compare("ult", f.intrinsic("smax", y, 0)),
        "offset": lambda: x + y,
    }
    return results[name]()


def _fits(operation: str, x: SsaValue, y: SsaValue) -> SsaValue:
    """A comparison where one will do: it leaves LLVM free to multiply by shifts and additions."""
    x, y = (y, x) if x.ref.isdigit() and operation[1:] != "sub" else (x, y)
    if operation not in ("sadd", "smul") or not y.ref.isdigit() or y.ref == "0":
        return ~helpers.with_overflow(operation, x, y)[1]
    limit, number = 1 << (int(x.type[1:]) - 1), int(y.ref)
    if operation == "sadd":
        return x < limit - number
    return (x >= -(limit // number)) & (x <= (limit - 1) // number)


def _division(name: str, x: SsaValue, y: SsaValue, is_signed: bool) -> SsaValue:
    wants_quotient = name in ("floordiv", "quotient")
    if y.ref.isdigit() and int(y.ref).bit_count() == 1:
        shift = int(y.ref).bit_length() - 1
        return x.binary("ashr" if is_signed else "lshr", shift) if wants_quotient else x & (y - 1)
    if not is_signed:
        result = x.binary("udiv" if wants_quotient else "urem", x.function.intrinsic("umax", y, 1))
        return y.eq(0).select(x.like(0), result)
    # The instruction traps on a divisor of 0, and may on one of -1.
    traps = y.eq(0) | y.eq(-1)
    divisor = traps.select(y.like(1), y)
    remainder = x.binary("srem", divisor)
    was_rounded_up = remainder.ne(0) & ((remainder ^ divisor) < 0)
    if wants_quotient:
        return traps.select(x * y, x / divisor + was_rounded_up.convert("sext", x.type))
    return was_rounded_up.select(remainder + divisor, remainder)


def _shift(name: str, x: SsaValue, count: SsaValue, is_signed: bool) -> SsaValue:
    width = int(x.type[1:])
    if name == "shr" and is_signed:
        return x >> x.function.intrinsic("umin", count, width - 1)
    return count.compare("ult", width).select(
        x.binary("shl" if name == "shl" else "lshr", count), 0
    )
