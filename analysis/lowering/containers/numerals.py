"""Conversion between ints and their digits in a kernel, and formats made of ints and strings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, between, cast, integer, minus, op, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import strings
from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.containers.string_searching import run
from autopar.analysis.lowering.containers.strings import StringValue
from autopar.analysis.lowering.core import control, scalars, text_storage
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    Constant,
    Formatted,
    Scalar,
    Value,
    known,
    python_int,
)

_SPEC = re.compile(
    r"(?:(?P<fill>.)?(?P<align>[<>]))?(?P<prefix>#)?(?P<zero>0)?(?P<width>[1-9][0-9]{0,3})?"
    r"(?P<code>[bodxXs])?",
    re.DOTALL,
)
_BASES = {"b": 2, "o": 8, "x": 16, "X": 16}
_UNCONVERTED, _STR = -1, ord("s")
_NOT_PLAIN = "a string is no plain number"


def _digit_at(text: Any, at: int, base: int) -> int:
    return int(text[at : at + 1], base)


@function(_digit_at)
def _lower_digit_at(b: Builder, text: StringValue, at: Value, base: Value) -> Value:
    code, count = text.code(b, scalars.as_index(b, at)), scalars.as_constant(b, base)
    digit = minus(code, ord("0"))
    if count > 10:
        letter = minus(op("or", code, ord("a") - ord("A")), ord("a"))
        as_letter = select(op("le", 0, letter), plus(letter, 10), integer(count))
        digit = b.read(select(between(0, digit, 9), digit, as_letter))
    b.replay_unless(between(0, digit, count - 1), _NOT_PLAIN)
    return python_int(digit)


@helper
def _value_from(text: Any, start: int, base: int) -> int:
    total = 0
    for at in range(start, len(text)):
        total = total * base + _digit_at(text, at, base)
    return total


def parsed(b: Builder, given: StringValue, base: int) -> Value:
    """`int(text, base)`. CPython takes spaces, underscores, prefixes and other scripts' digits."""
    text = strings.in_memory(b, given)
    b.replay_unless(op("lt", 0, text.length(b)), _NOT_PLAIN)
    first = text.code(b, ZERO)
    is_negative = op("eq", first, ord("-"))
    start = cast(op("or", is_negative, op("eq", first, ord("+"))), ScalarType.I64)
    most_digits = next(count for count in range(63, 0, -1) if base**count <= 1 << 63)
    b.replay_unless(between(1, minus(text.length(b), start), most_digits), _NOT_PLAIN)
    total = scalars.as_index(b, run(b, _value_from, text, python_int(start), known(base)))
    return python_int(b.read(select(is_negative, op("neg", total), total)))


def can_format(b: Builder, value: Value, conversion: int, spec: str) -> bool:
    """For a spec that Python accepts for the value."""
    form = _SPEC.fullmatch(spec)
    if not form or (form["zero"] and (form["align"] or conversion != _UNCONVERTED)):
        return False
    if isinstance(value, Scalar):
        # Only Python's own ints have their digits for a `repr`.
        is_plain = conversion in (_UNCONVERTED, _STR) or value.types == (int,)
        return is_plain and scalars.is_integer(value)
    is_text = (
        value.can_be_made if isinstance(value, Formatted) else strings.kind_of(b, value) is str
    )
    return is_text and conversion in (_UNCONVERTED, _STR) and not form["zero"]


def formatted(b: Builder, parts: Sequence[tuple[Value, int, str]]) -> Value:
    """Of parts that pass `can_format`."""
    shown = [p for p in parts if p[2] or not (isinstance(p[0], Constant) and not p[0].object)]
    owner, alternatives = text_storage.new(b), []
    for value, conversion, spec in shown:
        form = _SPEC.fullmatch(spec)
        assert form
        if isinstance(value, Scalar):
            side = ">" if conversion == _UNCONVERTED else "<"
            _write_number(b, owner, scalars.as_index(b, value), form, side)
            continue
        inner = formatted(b, value.parts) if isinstance(value, Formatted) else value
        text = strings.operand(b, inner)
        _write_gap(b, owner, text.length(b), form, "<", ">")
        strings.write(b, owner, text)
        _write_gap(b, owner, text.length(b), form, "<", "<")
        if len(shown) == 1:
            alternatives.append((op("le", int(form["width"] or 0), text.length(b)), text.origin))
    return strings.result(b, strings.written_to(b, str, owner), *alternatives)


def _write_gap(
    b: Builder, owner: Expr, length: Expr, form: re.Match[str], usual: str, side: str
) -> None:
    """Pads a field, if it is aligned to this side. `=` is for zeros after the sign."""
    if form["width"] and side == ("=" if form["zero"] else form["align"] or usual):
        fill = integer(ord(form["zero"] or form["fill"] or " "))
        strings.write_each(b, owner, minus(int(form["width"]), length), lambda _: fill)


def _write_number(b: Builder, owner: Expr, number: Expr, form: re.Match[str], usual: str) -> None:
    code, is_negative = form["code"] or "d", op("lt", number, 0)
    base = _BASES.get(code, 10)
    prefix = f"0{code}" if form["prefix"] and base != 10 else ""
    unsigned = cast(number, ScalarType.U64)
    size = b.read(select(is_negative, op("sub", cast(ZERO, ScalarType.U64), unsigned), unsigned))
    count = _count_of_digits(b, size, base)
    length = plus(count, cast(is_negative, ScalarType.I64), len(prefix))
    gap = partial(_write_gap, b, owner, length, form, usual)
    gap(">")
    sign = partial(text_storage.append, b, owner, integer(ord("-")))
    control.branch(b, is_negative, sign, lambda: None)
    for character in prefix:
        text_storage.append(b, owner, integer(ord(character)))
    gap("=")
    _write_digits(b, owner, size, count, base, ord("A" if code == "X" else "a"))
    gap("<")


def _count_of_digits(b: Builder, size: Expr, base: int) -> Expr:
    if base != 10:
        bits = base.bit_length() - 1
        width = cast(op("bit_length", op("or", size, 1)), ScalarType.I64)
        return b.read(op("quotient", plus(width, bits - 1), bits))
    reached = (cast(op("le", 10**power, size), ScalarType.I64) for power in range(1, 19))
    return b.read(plus(ONE, *reached))


def _write_digits(b: Builder, owner: Expr, size: Expr, count: Expr, base: int, ten: int) -> None:
    """From the last to the first."""
    end, rest = plus(text_storage.size(b, owner), count), ir.Var("rest", ScalarType.U64, "cell")
    b.emit(ir.Resize(owner, end, text_storage.CODE.size, b.span))
    b.emit(ir.Assign(rest, size, b.span))
    codes = text_storage.array(b, owner, end)

    def step(index: Expr) -> None:
        left = b.read(rest)
        digit = b.read(cast(op("remainder", left, base), ScalarType.I64))
        code = plus(digit, select(op("lt", digit, 10), integer(ord("0")), integer(ten - 10)))
        b.emit(
            ir.Store(codes, (minus(end, plus(index, 1)),), cast(code, text_storage.CODE), b.span)
        )
        b.emit(ir.Assign(rest, op("quotient", left, base), b.span))

    text_storage.repeat(b, count, step)
