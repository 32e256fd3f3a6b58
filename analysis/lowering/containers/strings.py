"""The forms of strings and bytes in a kernel; their indexing, slicing, comparing and hashing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import marshal, texts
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
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.input_objects import UNBOXERS, end_to_end
from autopar.analysis.lowering.core import control, scalars, selection, text_storage, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import operator_rule
from autopar.analysis.lowering.core.values import (
    Characters,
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

    @property
    def is_immutable(self) -> bool:
        return True

    def code(self, b: Builder, index: Expr) -> Expr:
        raise NotImplementedError

    def character(self, b: Builder, index: Expr) -> Value:
        code = python_int(self.code(b, index))
        return Character((code,), str) if self.kind is str else code

    def iterator(self, b: Builder) -> Value:
        return Indexed(self.length(b), partial(self.character, b))

    def get_item(self, b: Builder, key: Value) -> Value:
        if isinstance(key, SliceValue):
            return _sliced(b, self, key)
        index, kind = scalars.as_index(b, key), known(self.kind)
        return self.character(b, indexing.position(b, index, self.length(b), _read_past_end, kind))

    def contains(self, b: Builder, item: Value) -> Expr:
        return contains(b, self, item)

    def part(self, b: Builder, start: Expr, count: Expr) -> StringValue:
        """Some of its characters, as an object that nothing has seen."""
        return built(b, self.kind, count, lambda k: self.code(b, plus(start, k)))


def _read_past_end(_index: int, _length: int, kind: type) -> None:
    kind()[0]


@dataclass(frozen=True)
class Character(StringValue):
    """A string of length one. The part is its code."""

    takes_other_forms: ClassVar[bool] = True

    def length(self, b: Builder) -> Expr:
        return ONE

    def code(self, b: Builder, index: Expr) -> Expr:
        return self.integer(0)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        options = _options(other)
        if not options or any(len(option) != 1 for option in options):
            return None if isinstance(other, MadeString) else _as_made(b, other, str)
        return character_of(_by_option(b, other, lambda option: integer(ord(option))))

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"chr({number(self.integer(0))})"


def character_of(code: Expr) -> Character:
    return Character((python_int(code),), str)


@dataclass(frozen=True)
class MadeString(StringValue):
    """One that the region made, and the form that any other can take. The part is its codes."""

    takes_other_forms: ClassVar[bool] = True
    has_identity: ClassVar[bool] = True

    @classmethod
    def at(cls, kind: type, owner: Expr, start: Expr, length: Expr) -> MadeString:
        return cls((Characters(owner, start, length),), kind)

    @property
    def run(self) -> Characters:
        assert isinstance(self.parts[0], Characters)
        return self.parts[0]

    def length(self, b: Builder) -> Expr:
        return self.run.length

    def code(self, b: Builder, index: Expr) -> Expr:
        return text_storage.code(b, self.run, index)

    def part(self, b: Builder, start: Expr, count: Expr) -> StringValue:
        return self.at(self.kind, self.run.owner, plus(self.run.start, start), count)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        return _as_made(b, other, self.kind)

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.source(self.run, number) + ".encode('latin-1')" * (self.kind is bytes)


def built(b: Builder, kind: type, count: Expr, code_at: Callable[[Expr], Expr]) -> MadeString:
    owner, count = text_storage.new(b), select(b.condition, count, ZERO)
    write_each(b, owner, count, code_at)
    return MadeString.at(kind, owner, ZERO, count)


def written_to(b: Builder, kind: type, owner: Expr) -> MadeString:
    """All that a buffer has been given."""
    return MadeString.at(kind, owner, ZERO, text_storage.size(b, owner))


def write(b: Builder, owner: Expr, text: StringValue) -> None:
    """Appends a string to a buffer, which may be its own."""
    write_each(b, owner, text.length(b), partial(text.code, b))


def write_each(b: Builder, owner: Expr, count: Expr, code_at: Callable[[Expr], Expr]) -> None:
    text_storage.repeat(b, count, lambda k: text_storage.append(b, owner, code_at(k)))


def copied(b: Builder, text: StringValue) -> MadeString:
    return replace(built(b, text.kind, text.length(b), partial(text.code, b)), origin=text.origin)


def _as_made(b: Builder, value: Value, kind: type) -> MadeString | None:
    text = operand(b, value) if kind_of(b, value) is kind else None
    return text if text is None or isinstance(text, MadeString) else copied(b, text)


def result(b: Builder, made: StringValue, *alternatives: tuple[Expr, Origin | None]) -> StringValue:
    """A new object; but under each condition CPython gives an operand itself. The last one wins."""
    identities = b.input_objects.identities
    named = identities.named(replace(made, origin=None))
    assert isinstance(named, StringValue) and named.origin
    origin = named.origin
    for is_given, given in alternatives:
        origin = identities.either(is_given, given, origin)
    return replace(named, origin=origin)


def piece(b: Builder, text: StringValue, start: Expr, count: Expr) -> StringValue:
    is_whole = op("eq", count, text.length(b))
    return result(b, text.part(b, start, count), (is_whole, text.origin))


def _sliced(b: Builder, text: StringValue, key: SliceValue) -> StringValue:
    start, step, count = indexing.slice_of(b, key, text.length(b))
    if step == ONE:
        return piece(b, text, start, count)
    made = built(b, text.kind, count, lambda k: text.code(b, plus(start, times(k, step))))
    is_whole = op("and", op("eq", step, 1), op("eq", count, text.length(b)))
    return result(b, made, (is_whole, text.origin))


@dataclass(frozen=True)
class Substring(StringValue):
    """A run of a column's characters, all joined. The parts are its start and its length."""

    column: Column
    has_identity: ClassVar[bool] = True

    def length(self, b: Builder) -> Expr:
        return self.integer(1)

    def code(self, b: Builder, index: Expr) -> Expr:
        codes = _codes(b, self.column, self.kind)
        return b.let(cast(views.element(b, codes, (plus(self.integer(0), index),)), ScalarType.I64))

    def converted(self, b: Builder, other: Value) -> Compound | None:
        return _as_text(b, other)

    def joined(self, other: Compound) -> Compound | None:
        return _Either((), self.kind, (self.column,)).joined(other)

    def part(self, b: Builder, start: Expr, count: Expr) -> Substring:
        parts = python_int(plus(self.integer(0), start)), python_int(count)
        return Substring(parts, self.kind, self.column)

    def source(self, boxer: Boxer, number: Number) -> str:
        start, length = (number(self.integer(k)) for k in range(2))
        return f"{_joined(boxer.b, self.column, self.kind)}[{start} : {start} + {length}]"


@dataclass(frozen=True)
class _Either(StringValue):
    """A text from one of several columns. The parts are its start, its length, and which."""

    columns: tuple[Column, ...]
    has_identity: ClassVar[bool] = True

    def part(self, b: Builder, start: Expr, count: Expr) -> StringValue:
        parts = python_int(plus(self.integer(0), start)), python_int(count), self.parts[2]
        return replace(self, parts=parts, origin=None)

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


def _as_text(b: Builder, value: Value) -> Substring | _Either | None:
    if isinstance(value, Choice):
        options, whole = value.options, as_data(b, Constant(end_to_end(value.options)))
        start = _by_option(b, value, lambda o: integer(len("".join(options[: options.index(o)]))))
        assert isinstance(whole, Substring)
        part = whole.part(b, start, _by_option(b, value, lambda option: integer(len(option))))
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
        # A path that is never taken may have any index.
        if isinstance(index, Const) and 0 <= index.value < len(self.text):
            return integer(ord(self.text[index.value : index.value + 1]))
        return as_data(b, Constant(self.text)).code(b, index)


def _joined(b: Builder, column: Column, kind: type) -> Path:
    if not column.steps:
        return Path(columns.root_of(b, column).path)
    columns.type_of(b, column)
    return b.inputs.derive(marshal.joined, columns.objects(b, column), kind)


def _codes(b: Builder, column: Column, kind: type) -> View:
    b.input_objects.texts[whole := _joined(b, column, kind)] = None
    path = b.inputs.derive(texts.codes_of, whole)
    codes = b.inputs.converted(path, _NANOSECONDS_A_CHARACTER, "characters")
    assert isinstance(codes, View)
    return codes


def text_at(b: Builder, column: Column, place: Place) -> StringValue:
    kind = columns.type_of(b, column)
    assert kind
    if not column.steps:
        (length,) = _codes(b, column, kind).shape
        origin = _origin_of_whole(columns.root_of(b, column).path)
        return Substring((python_int(ZERO), python_int(length)), kind, column, origin=origin)
    text = Substring(tuple(map(python_int, columns.extent(b, column, place))), kind, column)
    objects = columns.objects(b, column)
    if kind is str and b.inputs.inspect(marshal.lengths_in, objects) == {1}:
        b.inputs.derive(marshal.require_length, objects, 1)
        return character_of(text.code(b, ZERO))
    return replace(text, origin=columns.origin_at(b, column, place))


def _origin_of_whole(path: str) -> Origin:
    return Origin(None, ZERO, f"({path},)")


def _unbox(b: Builder, pyobject: PyObjectValue) -> Value | None:
    is_text = type(pyobject.sample) in (str, bytes)
    return text_at(b, columns.column_of(b, pyobject), ()) if is_text else None


UNBOXERS.append(_unbox)


def is_text(value: Value) -> bool:
    is_constant = isinstance(value, Constant) and type(value.object) in (str, bytes)
    return is_constant or isinstance(value, StringValue | Choice)


def kind_of(b: Builder, value: Value) -> type | None:
    """`str` or `bytes`, if it is one of them. Nothing is converted."""
    match value:
        case StringValue():
            return value.kind
        case Choice():
            return str
        case Constant(thing) | PyObjectValue(_, thing):
            kind: type | None = type(thing)
        case Compound() if value.is_boxed and (column := getattr(value, "column", None)):
            kind = columns.type_of(b, column)
        case _:
            return None
    return kind if kind in (str, bytes) else None


def operand(b: Builder, value: Value, kind: type | None = None) -> StringValue:
    """The value, which must be a string, or bytes if that is the kind."""
    text = b.input_objects.unboxed(value)
    if isinstance(text, Choice):
        text = as_data(b, text)
    elif isinstance(text, Constant) and is_text(text):
        is_input = id(text.object) in b.inputs.options
        text = as_data(b, text) if is_input else _literal(b, text.object)
    if not isinstance(text, StringValue) or text.kind is not (kind or text.kind):
        wanted = "bytes" if kind is bytes else "a string"
        raise TextWork(f"it needs {wanted} here, and has {text.describe()}")
    return text


def _literal(b: Builder, text: str | bytes) -> Literal:
    path = Path(b.inputs.constant_object(text).path)
    if not texts.is_ascii(text):
        b.input_objects.texts[path] = None
    return Literal((), type(text), text, origin=_origin_of_whole(path))


def as_data(b: Builder, constant: Constant | Choice) -> StringValue:
    characters = b.input_objects.as_data(constant)
    assert isinstance(characters, StringValue)
    return characters


def in_memory(b: Builder, text: StringValue) -> StringValue:
    return as_data(b, Constant(text.text)) if isinstance(text, Literal) else text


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
    with b.character_loops():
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


def matches_at(b: Builder, text: StringValue, start: Expr, part: StringValue) -> Expr:
    """The part must fit in the text."""

    def differs(index: Value) -> Expr:
        k = scalars.as_index(b, index)
        return op("ne", text.code(b, plus(start, k)), part.code(b, k))

    count = text.length(b) if isinstance(text, Literal) and start == ZERO else part.length(b)
    if count == ONE:
        return negate(differs(known(0)))
    return negate(iteration.search(b, _indices(count), differs))


def and_then(b: Builder, condition: Expr, then: Callable[[], Expr]) -> Expr:
    outcome = control.branch(b, condition, lambda: python_bool(then()), lambda: known(False))
    return scalars.as_scalar(b, outcome).expr


def equal(b: Builder, first: StringValue, second: StringValue) -> Expr:
    if first.kind is not second.kind:
        raise TextWork("it compares a string with bytes")
    is_as_long = op("eq", first.length(b), second.length(b))
    return and_then(b, is_as_long, lambda: matches_at(b, first, ZERO, second))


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
            is_equal = equal(b, first, second)
            return is_equal if action is operator.eq else negate(is_equal)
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
        whole = in_memory(b, text)
        starts = Indexed(plus(minus(whole.length(b), part.length(b)), 1), python_int)
        return iteration.search(
            b, starts, lambda k: matches_at(b, whole, scalars.as_index(b, k), part)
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
