"""Expression code generation for CUDA C. The functions in `ap::` are those of `prelude.cuh`."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence

from autopar.analysis import ir
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import ScalarType

_SPECIAL_TYPES = {ScalarType.BOOL: "bool", ScalarType.POINTER: "char*"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_ON_BOOLS = {**_BITWISE, "min": "&", "max": "|", "mul": "&", "add": "^", "sub": "^"}
_ON_FLOATS = {"add": "+", "ordered_add": "+", "sub": "-", "mul": "*", "div": "/"}
_FLOAT_HELPERS = {
    **{"min": "ap::lesser", "max": "ap::greater"},
    **{"mod": "ap::float_mod", "floordiv": "ap::float_floordiv"},
}
# CUDA rounds these correctly, as the C library does.
_EXACT_FUNCTIONS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fmod")},
    "abs": "fabs",
    "fma": "fma",
}
_INTEGER_HELPERS = frozenset(
    {
        *("add", "sub", "mul", "neg", "abs", "min", "max", "shl", "shr", "wrap", "within"),
        *("floordiv", "mod", "quotient", "remainder", "power", "bit_length", "bit_count"),
        *("add_fits", "sub_fits", "mul_fits", "power_fits", "mul_mod"),
    }
)
_COMPLEX_HELPERS = frozenset({"add", "sub", "mul", "div", "neg", "eq", "ne"})


class StaysOnHost(Exception):
    """Why a loop cannot be a kernel."""


def type_of(kind: ScalarType) -> str:
    return _SPECIAL_TYPES.get(kind) or f"{kind.dtype.kind}{8 * kind.size}"


def identifier(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", name).strip("_0123456789") or "v"


def literal(constant: ir.Const) -> str:
    kind, value = constant.kind, constant.value
    if kind is ScalarType.BOOL:
        return "true" if value else "false"
    if kind.is_complex:
        parts = (literal(ir.Const(kind.part, part)) for part in (value.real, value.imag))
        return f"ap::complex({', '.join(parts)})"
    if kind.is_float:
        (word,) = struct.unpack("Q", struct.pack("d", value))
        text = repr(float(value)) if math.isfinite(value) else f"ap::number({word:#x}ULL)"
        return f"({text})" if kind is ScalarType.F64 else f"((f32){text})"
    if kind is ScalarType.I64 and value > kind.least:
        return f"{value}LL" if value >= 0 else f"({value}LL)"
    return f"(({type_of(kind)}){int(value) % (1 << 64)}ULL)"


def from_words(kind: ScalarType, words: Sequence[str]) -> str:
    if kind.is_complex:
        return f"ap::complex({', '.join(from_words(kind.part, [word]) for word in words)})"
    (word,) = words
    return f"({type_of(kind)})" + (f"ap::number({word})" if kind.is_float else word)


def to_words(kind: ScalarType, text: str) -> list[str]:
    parts = [f"{text}.re", f"{text}.im"] if kind.is_complex else [text]
    return [f"ap::word({part})" for part in parts]


def word_count(kind: ScalarType) -> int:
    return 1 + kind.is_complex


def linear_form(atoms: Sequence[str], factors: Sequence[int], constant: int) -> str:
    """In unsigned arithmetic, as a form may be computed ahead of the check that it fits."""
    text = ""
    for atom, factor in zip(atoms, factors, strict=True):
        scale = "" if abs(factor) == 1 else f"{abs(factor) % (1 << 64)}ULL * "
        text += f" {'-' if factor < 0 else '+'} {scale}(u64){atom}"
    if constant:
        text += f" {'-' if constant < 0 else '+'} {abs(constant) % (1 << 64)}ULL"
    return f"(i64)({text.removeprefix(' + ').strip()})"


def converted(text: str, source: ScalarType, target: ScalarType) -> str:
    if target is ScalarType.POINTER:
        raise StaysOnHost("it turns a number into an address")
    if source.is_complex and target.is_complex:
        return f"ap::recast<{type_of(target.part)}>({text})"
    if source.is_complex:
        is_test = target is ScalarType.BOOL
        return (
            f"ap::is_nonzero({text})" if is_test else converted(f"{text}.re", source.part, target)
        )
    if target.is_complex:
        part = type_of(target.part)
        return f"ap::complex(({part}){text}, ({part})0)"
    return f"({text} != 0)" if target is ScalarType.BOOL else f"(({type_of(target)}){text})"


def operation(name: str, kind: ScalarType, operands: Sequence[str]) -> str:
    """`kind` is that of the last operand."""
    x, y, listed = operands[0], operands[-1], ", ".join(operands)
    if name == "select":
        return f"({x} ? {operands[1]} : {y})"
    if name == "offset":
        return f"({x} + {y})"
    if name == "disjoint":
        low, high, other_low, other_high = operands[-4:]
        return f"({high} <= {other_low} || {other_high} <= {low})"
    if name == "identical":
        return f"(ap::word((f64){x}) == ap::word((f64){y}))"
    if name == "complex" or (kind.is_complex and name in _COMPLEX_HELPERS):
        return f"ap::{name}({listed})"
    if name == "real" or (kind.is_complex and name == "imag"):
        return f"{x}.{name[:2]}" if kind.is_complex else x
    if name in _COMPARISONS and not kind.is_complex:
        return f"({x} {_COMPARISONS[name]} {y})"
    if kind is ScalarType.BOOL and name in (*_ON_BOOLS, "not"):
        return f"(!{x})" if name == "not" else f"((bool)({x} {_ON_BOOLS[name]} {y}))"
    if kind.is_integer and name in (*_BITWISE, "not"):
        text = f"~{x}" if name == "not" else f"{x} {_BITWISE[name]} {y}"
        return f"(({type_of(kind)})({text}))"
    if kind.is_integer and name in _INTEGER_HELPERS:
        return f"ap::{name}({listed})"
    if kind.is_float:
        if name in _ON_FLOATS or name == "neg":
            return f"(-{x})" if name == "neg" else f"({x} {_ON_FLOATS[name]} {y})"
        if name == "binade":
            return f"ap::number(ap::word({x}) & 0x7ff0000000000000ULL)"
        if name in _FLOAT_HELPERS:
            return f"{_FLOAT_HELPERS[name]}({listed})"
        if name in _EXACT_FUNCTIONS or TABLE[name].in_libm:
            return f"{_EXACT_FUNCTIONS.get(name, name)}{'f' * (kind is ScalarType.F32)}({listed})"
    if name.startswith("libm_"):
        raise StaysOnHost("it needs the very bits of the host's C library")
    raise StaysOnHost(f"the GPU has no `{name}` for {kind.value}")
