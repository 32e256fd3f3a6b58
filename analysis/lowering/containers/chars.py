"""Lowering of the codes, classes and cases of characters, singly and in strings.

Where all of a region's text is ASCII, comparisons decide them. Otherwise tables from `str` do.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from autopar.analysis import ir
from autopar.analysis.host import texts
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, any_of, between, cast, minus, negate, op, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import strings
from autopar.analysis.lowering.containers.strings import (
    Character,
    Literal,
    StringValue,
    character_of,
    is_text,
    with_string,
)
from autopar.analysis.lowering.core import scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import Indexed, Scalar, Value, python_bool, python_int
from autopar.analysis.lowering.python import iteration

_ASCII = 128
_BEYOND_ASCII = "beyond ASCII"  # a fact for the inference state
_PREDICATES = ("isalpha", "isdigit", "isdecimal", "isalnum", "isspace", "isupper", "islower")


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
    b.replay_unless(between(0, number, texts.LAST_CODE), "a number is no character")
    return character_of(number)


def digit(b: Builder, character: Character) -> Scalar:
    b.replay_unless(
        between(ord("0"), character.integer(0), ord("9")), "a character is no ASCII digit"
    )
    return python_int(minus(character.integer(0), ord("0")))


def is_among(code: Expr, members: Collection[int]) -> Expr:
    firsts = sorted({k for k in members if k - 1 not in members})
    lasts = sorted({k for k in members if k + 1 not in members})
    return any_of(between(x, code, y) for x, y in zip(firsts, lasts, strict=True))


def _looked_up(b: Builder, name: str, code: Expr) -> Expr | None:
    """The character's entry in a method's table; or None, if it is in ASCII."""

    def require_ascii_inputs(_: ir.Program) -> list[str]:
        for path in b.input_objects.texts:
            if not b.inputs.inspect(texts.is_ascii, path):
                b.refine_and_restart(_BEYOND_ASCII)
            b.inputs.derive(texts.require_ascii, path)
        return []

    if _BEYOND_ASCII not in b.inference.facts:
        b.input_objects.finalisers[_BEYOND_ASCII] = require_ascii_inputs
        b.replay_unless(op("lt", code, _ASCII), "a character is not in ASCII")
        return None
    table = b.inputs.converted(b.inputs.derive(texts.table_of, name, texts.TABULATED), 0, name)
    assert isinstance(table, View)
    is_listed = op("lt", code, table.shape[0])
    b.replay_unless(is_listed, "a character lies beyond the first two planes of Unicode")
    return cast(views.element(b, table, (code,)), ScalarType.I64)


def _has(b: Builder, name: str, bit: int, code: Expr) -> Expr:
    if entry := _looked_up(b, name, code):
        return op("ne", op("and", entry, bit), 0)
    entries = texts.table_of(name, _ASCII).tolist()
    return is_among(code, [k for k, entry in enumerate(entries) if entry & bit])


def _in_case(b: Builder, name: str, code: Expr) -> Expr:
    if entry := _looked_up(b, name, code):
        b.replay_unless(op("ne", entry, texts.SPECIAL), "a character has a special rule of case")
        return entry
    first, shift = (ord("A"), 32) if name == "lower" else (ord("a"), -32)
    return select(between(first, code, first + 25), plus(code, shift), code)


def _of_a_string(lower: Callable[..., Value], name: str, b: Builder, text: StringValue) -> Value:
    if text.kind is not str:
        raise TextWork(f"`{name}` of bytes is not compiled")
    with b.character_loops():
        return lower(b, name, text)


def _holds(b: Builder, name: str, text: StringValue) -> Value:
    def any_is(test: Callable[[Expr], Expr]) -> Expr:
        positions = Indexed(text.length(b), python_int)
        return iteration.search(b, positions, lambda k: test(text.code(b, scalars.as_index(b, k))))

    if isinstance(text, Character):
        return python_bool(_has(b, name, texts.HOLDS, text.integer(0)))
    is_allowed = negate(any_is(lambda code: negate(_has(b, name, texts.ALLOWS, code))))
    if name not in ("isupper", "islower"):
        return python_bool(op("and", is_allowed, op("lt", 0, text.length(b))))
    return python_bool(op("and", is_allowed, any_is(partial(_has, b, name, texts.HOLDS))))


def _with_case(b: Builder, name: str, text: StringValue) -> Value:
    if isinstance(text, Character):
        return character_of(_in_case(b, name, text.integer(0)))
    made = strings.built(b, str, text.length(b), lambda k: _in_case(b, name, text.code(b, k)))
    return strings.result(b, made)


for _name in _PREDICATES:
    method(StringValue, _name)(partial(_of_a_string, _holds, _name))
for _name in ("lower", "upper"):
    method(StringValue, _name)(partial(_of_a_string, _with_case, _name))
