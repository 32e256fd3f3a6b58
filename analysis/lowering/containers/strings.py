"""Lowering of read-only strings and bytes: indexed, sliced, compared and hashed, never built."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    any_of,
    cast,
    integer,
    minus,
    negate,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns, marshal
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.input_objects import UNBOXERS
from autopar.analysis.lowering.core import control, scalars, selection, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import method, operator_rule
from autopar.analysis.lowering.core.values import (
    Choice,
    Compound,
    Constant,
    Indexed,
    Origin,
    PyObjectValue,
    SliceValue,
    Value,
    known,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.numpy import indexing
from autopar.analysis.lowering.python import iteration
from autopar.analysis.lowering.python.python_numbers import COMPARISONS

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_NANOSECONDS_A_CHARACTER = 1
_LONGEST_UNROLLED = 64
_HASH_FACTOR = 1_000_003


@dataclass(frozen=True)
class StringValue(Compound):
    """A string or bytes, as a length and a code for each character."""

    kind: type

    def describe(self) -> str:
        return "a string" if self.kind is str else "a bytes object"

    def code(self, b: Builder, index: Expr) -> Expr:
        raise NotImplementedError

    def character(self, b: Builder, index: Expr) -> Value:
        code = python_int(self.code(b, index))
        return Character((code,), str) if self.kind is str else code

    def iterator(self, b: Builder) -> Value:
        return Indexed(self.length(b), partial(self.character, b))

    def get_item(self, b: Builder, key: Value) -> Value:
        index, kind = scalars.as_index(b, key), known(self.kind)
        return self.character(b, indexing.position(b, index, self.length(b), _read_past_end, kind))

    def contains(self, b: Builder, item: Value) -> Expr:
        return contains(b, self, item)


def _read_past_end(_index: int, _length: int, kind: type) -> None:
    kind()[0]


@dataclass(frozen=True)
class Character(StringValue):
    """A string of length one. The part is its code."""

    def length(self, b: Builder) -> Expr:
        return ONE

    def code(self, b: Builder, index: Expr) -> Expr:
        return self.integer(0)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        options = _options(other)
        if not options or any(len(option) != 1 for option in options):
            return None
        return character_of(_by_option(b, other, lambda option: integer(ord(option))))

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"chr({number(self.integer(0))})"


def character_of(code: Expr) -> Character:
    return Character((python_int(code),), str)


@dataclass(frozen=True)
class Substring(StringValue):
    """A run of a column's characters, all joined. The parts are its start and its length."""

    column: Column

    def length(self, b: Builder) -> Expr:
        return self.integer(1)

    def code(self, b: Builder, index: Expr) -> Expr:
        codes = _codes(b, self.column, self.kind)
        return b.let(cast(views.element(b, codes, (plus(self.integer(0), index),)), ScalarType.I64))

    def get_item(self, b: Builder, key: Value) -> Value:
        if not isinstance(key, SliceValue):
            return super().get_item(b, key)
        start, step, count = indexing.slice_of(b, key, self.length(b))
        if step != ONE:
            raise TextWork("it slices a string with a step")
        return self.part(start, count)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        return _as_text(b, other)

    def joined(self, other: Compound) -> Compound | None:
        return _Either((), self.kind, (self.column,)).joined(other)

    def part(self, start: Expr, count: Expr) -> Substring:
        parts = python_int(plus(self.integer(0), start)), python_int(count)
        return Substring(parts, self.kind, self.column)

    def source(self, boxer: Boxer, number: Number) -> str:
        start, length = (number(self.integer(k)) for k in range(2))
        return f"{_joined(boxer.b, self.column, self.kind)}[{start} : {start} + {length}]"


@dataclass(frozen=True)
class _Either(StringValue):
    """A text from one of several columns. The parts are its start, its length, and which."""

    columns: tuple[Column, ...]

    def length(self, b: Builder) -> Expr:
        return self.integer(1)

    def code(self, b: Builder, index: Expr) -> Expr:
        def within(position: int) -> Value:
            text = Substring(self.parts[:2], self.kind, self.columns[position])
            is_here = op("eq", self.integer(2), position) if position else TRUE
            return control.branch(
                b, is_here, lambda: python_int(text.code(b, index)), lambda: within(position - 1)
            )

        return scalars.as_index(b, within(len(self.columns) - 1))

    def converted(self, b: Builder, other: Value) -> Compound | None:
        text = _as_text(b, other)
        if isinstance(text, _Either) and text.columns == self.columns[: len(text.columns)]:
            return replace(self, parts=text.parts, origin=text.origin)
        if isinstance(text, _Either):
            places = [known(self.columns.index(column)) for column in text.columns]
            which = selection.pick(b, places, text.integer(2))
            return replace(self, parts=(*text.parts[:2], which), origin=text.origin)
        if text and text.column in self.columns:
            which = known(self.columns.index(text.column))
            return replace(self, parts=(*text.parts, which), origin=text.origin)
        return text

    def joined(self, other: Compound) -> Compound | None:
        if not isinstance(other, Substring | _Either) or other.kind is not self.kind:
            return None
        more = other.columns if isinstance(other, _Either) else (other.column,)
        columns = tuple(dict.fromkeys(self.columns + more))
        return _Either((python_int(ZERO),) * 3, self.kind, columns)

    def source(self, boxer: Boxer, number: Number) -> str:
        start, length, which = (number(self.integer(k)) for k in range(3))
        wholes = ", ".join(_joined(boxer.b, column, self.kind) for column in self.columns)
        return f"({wholes})[{which}][{start} : {start} + {length}]"


@lru_cache(maxsize=256)
def _end_to_end(options: tuple[str, ...]) -> str:
    """One object for every attempt at lowering, since a column is known by its id."""
    return "".join(options)


def _as_text(b: Builder, value: Value) -> Substring | _Either | None:
    if isinstance(value, Choice):
        options, whole = value.options, as_data(b, Constant(_end_to_end(value.options)))
        start = _by_option(b, value, lambda o: integer(len("".join(options[: options.index(o)]))))
        assert isinstance(whole, Substring)
        part = whole.part(start, _by_option(b, value, lambda option: integer(len(option))))
        pool = f"({''.join(b.input_objects.text_source(option) + ', ' for option in options)})"
        return replace(part, origin=Origin(options, value.index, pool))
    if isinstance(value, Constant) and is_text(value):
        value = as_data(b, value)
    unboxed = b.input_objects.unboxed(value)
    return unboxed if isinstance(unboxed, Substring | _Either) else None


@dataclass(frozen=True)
class Literal(StringValue):
    text: str | bytes

    def length(self, b: Builder) -> Expr:
        return integer(len(self.text))

    def code(self, b: Builder, index: Expr) -> Expr:
        if isinstance(index, Const):
            return integer(ord(self.text[index.value : index.value + 1]))
        return as_data(b, Constant(self.text)).code(b, index)


def _joined(b: Builder, column: Column, kind: type) -> Path:
    if not column.steps:
        return Path(columns.root_of(b, column).path)
    columns.type_of(b, column)
    return b.inputs.derive(marshal.joined, columns.objects(b, column), kind)


def _codes(b: Builder, column: Column, kind: type) -> View:
    path = b.inputs.derive(marshal.codes_of, _joined(b, column, kind))
    codes = b.inputs.converted(path, _NANOSECONDS_A_CHARACTER, "characters")
    assert isinstance(codes, View)
    return codes


def text_at(b: Builder, column: Column, place: Place) -> StringValue:
    kind = columns.type_of(b, column)
    assert kind
    if not column.steps:
        (length,) = _codes(b, column, kind).shape
        return Substring((python_int(ZERO), python_int(length)), kind, column)
    text = Substring(tuple(map(python_int, columns.extent(b, column, place))), kind, column)
    objects = columns.objects(b, column)
    if kind is str and b.inputs.inspect(marshal.lengths_in, objects) == {1}:
        b.inputs.derive(marshal.require_length, objects, 1)
        return character_of(text.code(b, ZERO))
    return replace(text, origin=columns.origin_at(b, column, place))


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    is_text = type(pyobject.sample) in (str, bytes)
    return text_at(b, columns.column_of(b, pyobject), ()) if is_text else None


UNBOXERS.append(_unbox)


def is_text(value: Value) -> bool:
    is_constant = isinstance(value, Constant) and type(value.object) in (str, bytes)
    return is_constant or isinstance(value, StringValue | Choice)


def as_data(b: Builder, constant: Constant) -> StringValue:
    characters = b.input_objects.as_data(constant)
    assert isinstance(characters, StringValue)
    return characters


def _options(value: Value) -> tuple[str, ...]:
    if isinstance(value, Constant) and type(value.object) is str:
        return (value.object,)
    return value.options if isinstance(value, Choice) else ()


def _by_option(b: Builder, value: Value, compute: Callable[[str], Expr]) -> Expr:
    *others, last = options = _options(value)
    result = compute(last)
    for option in others:
        assert isinstance(value, Choice)
        result = b.let(
            select(op("eq", value.index, options.index(option)), compute(option), result)
        )
    return result


def with_string(b: Builder, value: Value, compute: Callable[[StringValue], Expr]) -> Expr:
    with b.overhead_loops():
        if isinstance(value, Choice):
            return _by_option(b, value, lambda option: compute(Literal((), str, option)))
        if isinstance(value, Constant):
            return compute(Literal((), type(value.object), value.object))
        assert isinstance(value, StringValue)
        return compute(value)


def _indices(count: Expr) -> Value:
    if isinstance(count, Const) and count.value <= _LONGEST_UNROLLED:
        return known(tuple(range(count.value)))
    return Indexed(count, python_int)


def _matches_at(b: Builder, text: StringValue, start: Expr, part: StringValue) -> Expr:
    """The part must fit in the text."""

    def differs(index: Value) -> Expr:
        k = scalars.as_index(b, index)
        return op("ne", text.code(b, plus(start, k)), part.code(b, k))

    count = text.length(b) if isinstance(text, Literal) and start == ZERO else part.length(b)
    if count == ONE:
        return negate(differs(known(0)))
    return negate(iteration.search(b, _indices(count), differs))


def _if(b: Builder, condition: Expr, then: Callable[[], Expr]) -> Expr:
    outcome = control.branch(b, condition, lambda: python_bool(then()), lambda: known(False))
    return scalars.as_scalar(b, outcome).expr


def _equal(b: Builder, first: StringValue, second: StringValue) -> Expr:
    if first.kind is not second.kind:
        raise TextWork("it compares a string with bytes")
    is_as_long = op("eq", first.length(b), second.length(b))
    return _if(b, is_as_long, lambda: _matches_at(b, first, ZERO, second))


def _order(b: Builder, first: StringValue, second: StringValue) -> Expr:
    """Negative, zero or positive."""
    lengths = first.length(b), second.length(b)
    if first.kind is not second.kind:
        raise TextWork("it compares a string with bytes")
    if lengths == (ONE, ONE):
        return minus(first.code(b, ZERO), second.code(b, ZERO))
    decided = control.JoinPoint(b.scope, None)

    def compare(index: Expr) -> None:
        gap = minus(first.code(b, index), second.code(b, index))
        control.branch(
            b, op("ne", gap, 0), lambda: control.jump(b, decided, python_int(gap)), lambda: None
        )

    def look() -> Value:
        control.loop(b, b.op("min", *lengths), [], compare, from_numpy=True)
        return python_int(minus(*lengths))

    return scalars.as_index(b, control.block(b, decided, look))


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if action is operator.contains and is_text(left):
        return python_bool(contains(b, left, right))
    if action not in COMPARISONS or not (is_text(left) and is_text(right)):
        return None
    for one, other in ((left, right), (right, left)):
        if (
            isinstance(one, Constant)
            and isinstance(other, StringValue)
            and id(one.object) in b.inputs.options
        ):
            b.refine_and_restart(("text", id(one.object)))

    def compute(first: StringValue, second: StringValue) -> Expr:
        if isinstance(first, Literal) and isinstance(second, Literal) and first.kind is second.kind:
            return TRUE if action(first.text, second.text) else FALSE
        if action in (operator.eq, operator.ne):
            equal = _equal(b, first, second)
            return equal if action is operator.eq else negate(equal)
        return COMPARISONS[action](_order(b, first, second), ZERO)

    return python_bool(with_string(b, left, lambda x: with_string(b, right, partial(compute, x))))


def contains(b: Builder, container: Value, item: Value) -> Expr:
    def find(text: StringValue, part: StringValue) -> Expr:
        if text.kind is not part.kind:
            raise TextWork("it looks for a string in bytes, or for bytes in a string")
        if isinstance(text, Literal) and isinstance(part, Literal):
            return TRUE if operator.contains(text.text, part.text) else FALSE
        if (
            isinstance(text, Literal)
            and isinstance(part, Character)
            and len(text.text) <= _LONGEST_UNROLLED
        ):
            codes = (text.code(b, integer(k)) for k in range(len(text.text)))
            return b.let(any_of(op("eq", part.integer(0), code) for code in codes))
        whole = as_data(b, Constant(text.text)) if isinstance(text, Literal) else text
        starts = Indexed(plus(minus(whole.length(b), part.length(b)), 1), python_int)
        return iteration.search(
            b, starts, lambda k: _matches_at(b, whole, scalars.as_index(b, k), part)
        )

    wanted = b.input_objects.unboxed(item)
    if not is_text(wanted):
        raise TextWork(f"it looks for {item.describe()} in a string")
    return with_string(b, container, lambda text: with_string(b, wanted, partial(find, text)))


def hashed(b: Builder, value: Value) -> Expr:
    def compute(text: StringValue) -> Expr:
        total = b.hidden_key("hash", known(0))

        def add(index: Value) -> None:
            scaled = op("mul", scalars.as_index(b, b.env[total]), _HASH_FACTOR)
            code = text.code(b, scalars.as_index(b, index))
            b.env[total] = python_int(b.op("xor", scaled, code))

        iteration.each(b, _indices(text.length(b)), add, [total])
        return scalars.as_index(b, b.env[total])

    return with_string(b, value, compute)


def _has_end(is_start: bool, b: Builder, text: Substring, end: Value, /) -> Value:
    def compute(part: StringValue) -> Expr:
        if part.kind is not text.kind:
            raise TextWork("it compares a string with bytes")
        spare = minus(text.length(b), part.length(b))
        start = ZERO if is_start else spare
        return _if(b, op("le", 0, spare), lambda: _matches_at(b, text, start, part))

    unboxed = b.input_objects.unboxed(end)
    if not is_text(unboxed):
        raise TextWork(f"it needs a string here, and has {end.describe()}")
    return python_bool(with_string(b, unboxed, compute))


method(Substring, "startswith")(partial(_has_end, True))
method(Substring, "endswith")(partial(_has_end, False))
