"""Lowering of single characters: their codes, classes and cases."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, any_of, between, minus, op, plus, select
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import Scalar, Value, python_bool, python_int

if TYPE_CHECKING:
    pass

from autopar.analysis.lowering.containers.strings import (
    Character,
    Literal,
    StringValue,
    character_of,
    is_text,
    with_string,
)

_LAST_ASCII, _LAST_CODE = 127, 0x10FFFF


def _only_code(b: Builder, value: Value) -> Expr:
    def only(text: StringValue) -> Expr:
        if isinstance(text, Literal) and len(text.text) != 1:
            raise TextWork("a string is not one character long")
        b.replay_unless(op("eq", text.length(b), 1), "a string is not one character long")
        return text.code(b, ZERO)

    unboxed = b.input_objects.unboxed(value)
    if not is_text(unboxed):
        raise TextWork(f"it needs a character here, and has {value.describe()}")
    return with_string(b, unboxed, only)


@function(ord)
def _ord(b: Builder, character: Value, /) -> Value:
    return python_int(_only_code(b, character))


@function(chr)
def _chr(b: Builder, code: Value, /) -> Value:
    number = scalars.as_index(b, code)
    b.replay_unless(between(0, number, _LAST_CODE), "a number is no character")
    return character_of(number)


def digit(b: Builder, character: Character) -> Scalar:
    b.replay_unless(
        between(ord("0"), character.integer(0), ord("9")), "a character is no ASCII digit"
    )
    return python_int(minus(character.integer(0), ord("0")))


def _ascii(b: Builder, character: Character) -> Expr:
    b.replay_unless(op("le", character.integer(0), _LAST_ASCII), "a character is not in ASCII")
    return character.integer(0)


def _is_in_class(name: str, b: Builder, character: Character) -> Value:
    code, members = _ascii(b, character), [k for k in range(128) if getattr(chr(k), name)()]
    firsts = [k for k in members if k - 1 not in members]
    lasts = [k for k in members if k + 1 not in members]
    return python_bool(any_of(between(x, code, y) for x, y in zip(firsts, lasts, strict=True)))


def _with_case(first: str, shift: int, b: Builder, character: Character) -> Value:
    code = _ascii(b, character)
    return character_of(select(between(ord(first), code, ord(first) + 25), plus(code, shift), code))


for _name in ("isalpha", "isdigit", "isalnum", "isspace", "isupper", "islower"):
    method(Character, _name)(partial(_is_in_class, _name))
method(Character, "lower")(partial(_with_case, "A", 32))
method(Character, "upper")(partial(_with_case, "a", -32))
