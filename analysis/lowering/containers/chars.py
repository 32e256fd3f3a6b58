"""Single letters: their codes, classes and cases."""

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
    is_text,
    letter_of,
    with_spelling,
)

_LAST_ASCII, _LAST_CODE = 127, 0x10FFFF


def _only_code(b: Builder, value: Value) -> Expr:
    def only(text: StringValue) -> Expr:
        if isinstance(text, Literal) and len(text.text) != 1:
            raise TextWork("a string is not one letter long")
        b.replay_unless(op("eq", text.length(b), 1), "a string is not one letter long")
        return text.code(b, ZERO)

    opened = b.outside.opened(value)
    if not is_text(opened):
        raise TextWork(f"it needs a letter here, and has {value.describe()}")
    return with_spelling(b, opened, only)


@function(ord)
def _ord(b: Builder, letter: Value, /) -> Value:
    return python_int(_only_code(b, letter))


@function(chr)
def _chr(b: Builder, code: Value, /) -> Value:
    number = scalars.as_index(b, code)
    b.replay_unless(between(0, number, _LAST_CODE), "a number is no character")
    return letter_of(number)


def digit(b: Builder, letter: Character) -> Scalar:
    b.replay_unless(between(ord("0"), letter.integer(0), ord("9")), "a letter is no ASCII digit")
    return python_int(minus(letter.integer(0), ord("0")))


def _ascii(b: Builder, letter: Character) -> Expr:
    b.replay_unless(op("le", letter.integer(0), _LAST_ASCII), "a letter is not in ASCII")
    return letter.integer(0)


def _is_in_class(name: str, b: Builder, letter: Character) -> Value:
    code, members = _ascii(b, letter), [k for k in range(128) if getattr(chr(k), name)()]
    firsts = [k for k in members if k - 1 not in members]
    lasts = [k for k in members if k + 1 not in members]
    return python_bool(any_of(between(x, code, y) for x, y in zip(firsts, lasts, strict=True)))


def _with_case(first: str, shift: int, b: Builder, letter: Character) -> Value:
    code = _ascii(b, letter)
    return letter_of(select(between(ord(first), code, ord(first) + 25), plus(code, shift), code))


for _name in ("isalpha", "isdigit", "isalnum", "isspace", "isupper", "islower"):
    method(Character, _name)(partial(_is_in_class, _name))
method(Character, "lower")(partial(_with_case, "A", 32))
method(Character, "upper")(partial(_with_case, "a", -32))
