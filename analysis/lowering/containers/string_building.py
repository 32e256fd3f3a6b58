"""Lowering of what builds strings: `+`, `*`, `join`, `replace`, `translate` and padding."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import texts
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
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
from autopar.analysis.lowering.containers import strings
from autopar.analysis.lowering.containers.input_objects import ITEMS
from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.containers.string_searching import NO_LIMIT, run, stands_at
from autopar.analysis.lowering.containers.strings import MadeString, StringValue
from autopar.analysis.lowering.core import control, scalars, syntactic_uses, text_storage, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import function, method, operator_rule
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    Origin,
    PyObjectValue,
    Scalar,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.python import iteration

_LONGEST = 1 << 28  # a character takes four bytes here, and in CPython often one
_MOST_DEAD = 64  # characters before a growing string's start, besides as many as it has


def _require_modest(b: Builder, length: Expr) -> None:
    b.replay_unless(op("le", length, _LONGEST), "a string is very long")


@operator_rule
def _operate(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if action is operator.add and strings.is_text(left) and strings.is_text(right):
        first = strings.operand(b, left)
        return _concatenated(b, first, strings.operand(b, right, first.kind))
    for text, count in ((left, right), (right, left)) if action is operator.mul else ():
        # NumPy's integers would take the string for an array.
        if strings.is_text(text) and isinstance(count, Scalar) and {*count.types} <= {int, bool}:
            return _repeated(b, strings.operand(b, text), scalars.as_index(b, count))
    return None


def _concatenated(b: Builder, left: StringValue, right: StringValue) -> StringValue:
    lengths = left.length(b), right.length(b)
    _require_modest(b, plus(*lengths))
    run = _with_room(b, left).run
    strings.write(b, run.owner, right)
    return strings.result(
        b,
        MadeString.at(left.kind, run.owner, run.start, plus(*lengths)),
        (op("eq", lengths[1], 0), left.origin),
        (op("eq", lengths[0], 0), right.origin),
    )


def _with_room(b: Builder, text: StringValue) -> MadeString:
    """The string at the end of a buffer. Adding to that changes no string, as each has its length.

    It is tried only where the source builds a string up, since a loop that adds to a buffer from
    outside it is serial.
    """
    if not (isinstance(text, MadeString) and _builds_up(b)):
        return strings.copied(b, text)
    run, bare = text.run, MadeString(text.parts, text.kind)
    maker = getattr(text.origin.maker, "route", ()) if text.origin else ()
    if run.owner in b.fresh and maker[:1] == (getattr(b.span.node, "left", None),):
        return bare  # a temporary, which has its buffer to itself
    is_last = op("eq", plus(run.start, run.length), text_storage.size(b, run.owner))
    is_lean = op("le", run.start, plus(run.length, _MOST_DEAD))
    with_room = control.branch(
        b, op("and", is_last, is_lean), lambda: bare, lambda: strings.copied(b, bare)
    )
    assert isinstance(with_room, MadeString)
    return with_room


def _builds_up(b: Builder) -> bool:
    """Whether the operation is as in `s += t` or `s = s + t`, or is the second of `s + t + u`."""
    node: ast.AST = b.span.node
    if not isinstance(node, ast.BinOp):
        return isinstance(node, ast.AugAssign)
    above, first = syntactic_uses.parents(b.span.source.node), node.left
    while isinstance(above.get(node), ast.BinOp):
        node = above[node]
    match above.get(node):
        case ast.Assign([target]) if ast.unparse(target) == ast.unparse(first):
            return True
    return isinstance(first, ast.BinOp)


def _repeated(b: Builder, text: StringValue, count: Expr) -> StringValue:
    length, owner = text.length(b), text_storage.new(b)
    copies = b.read(select(op("eq", length, 0), ZERO, op("max", count, 0)))
    for size in (copies, length, times(copies, length)):
        _require_modest(b, size)
    text_storage.repeat(b, copies, lambda _: strings.write(b, owner, text))
    made = strings.written_to(b, text.kind, owner)
    return strings.result(b, made, (op("eq", count, 1), text.origin))


@method(StringValue, "join")
def _join(b: Builder, separator: StringValue, iterable: Value, /) -> Value:
    source, identities = iteration.source_of(b, iterable), b.input_objects.identities
    owner, origins = text_storage.new(b), list[Origin]()
    count, last = b.hidden_key("count", known(0)), b.hidden_key("last", known(0))

    def add(item: Value) -> None:
        text, before = strings.operand(b, item, separator.kind), scalars.as_index(b, b.env[count])
        if separator.length(b) != ZERO:
            separate = partial(strings.write, b, owner, separator)
            control.branch(b, op("lt", 0, before), separate, lambda: None)
        strings.write(b, owner, text)
        b.env[count] = python_int(plus(before, 1))
        b.env[last] = python_int(identities.number_of(text.origin))
        origins.extend(filter(None, [text.origin]))

    with b.character_loops() if isinstance(source, AnyList) else nullcontext():
        iteration.each(b, source, add, [count, last])
    # A lone item is itself the result. It has the last number, whichever of them it came from.
    is_lone, number = (
        op("eq", scalars.as_index(b, b.env[count]), 1),
        scalars.as_index(b, b.env[last]),
    )
    lone = (
        (is_lone, Origin(None if o.pool else o.maker, o.number and number, born=o.born))
        for o in origins
    )
    return strings.result(b, strings.written_to(b, separator.kind, owner), *lone)


def _write(output: Any, text: Any) -> None:
    output += text


def _write_at(output: Any, text: Any, at: int) -> None:
    output += text[at : at + 1]


@function(_write)
def _lower_write(b: Builder, output: MadeString, text: StringValue) -> Value:
    strings.write(b, output.run.owner, text)
    return NONE


@function(_write_at)
def _lower_write_at(b: Builder, output: MadeString, text: StringValue, at: Value) -> Value:
    text_storage.append(b, output.run.owner, text.code(b, scalars.as_index(b, at)))
    return NONE


@helper
def _write_replaced(output: Any, text: Any, old: Any, new: Any, most: int) -> int:
    at = count = 0
    while at <= len(text):
        if count != most and at + len(old) <= len(text) and stands_at(text, at, old):
            _write(output, new)
            at, count = at + len(old), count + 1
            if len(old):
                continue
        if at < len(text):
            _write_at(output, text, at)
        at += 1
    return count


@method(StringValue, "replace")
def _replace(
    b: Builder, text: StringValue, old: Value, new: Value, count: Value = NO_LIMIT, /
) -> Value:
    parts = [strings.operand(b, part, text.kind) for part in (old, new)]
    most, owner = python_int(scalars.as_index(b, count)), text_storage.new(b)
    output = MadeString.at(text.kind, owner, ZERO, ZERO)
    done = scalars.as_index(b, run(b, _write_replaced, output, text, *parts, most))
    with b.character_loops():
        is_idle = strings.and_then(b, op("ne", done, 0), lambda: strings.equal(b, *parts))
    # CPython compares the shortest parts. For others the result's identity depends on theirs.
    is_short = op("le", parts[0].length(b), int(text.kind is str))
    b.replay_unless(op("or", is_short, negate(is_idle)), "a part is replaced by an equal one")
    is_same = op("or", op("eq", done, 0), is_idle)
    return strings.result(b, strings.written_to(b, text.kind, owner), (is_same, text.origin))


def _padded(name: str, b: Builder, text: StringValue, width: Value, fill: Value, /) -> Value:
    filler, wanted = strings.operand(b, fill, text.kind), scalars.as_index(b, width)
    b.replay_unless(op("eq", filler.length(b), 1), "a string is not one character long")
    _require_modest(b, wanted)
    length, owner = text.length(b), text_storage.new(b)
    gap = b.read(minus(op("max", wanted, length), length))
    kept = length if name == "ljust" else _width_of_sign(b, text) if name == "zfill" else ZERO
    for count, code_at in (
        (kept, partial(text.code, b)),
        (gap, lambda _: filler.code(b, ZERO)),
        (minus(length, kept), lambda k: text.code(b, plus(kept, k))),
    ):
        strings.write_each(b, owner, count, code_at)
    made = MadeString.at(text.kind, owner, ZERO, plus(length, gap))
    return strings.result(b, made, (op("eq", gap, 0), text.origin))


def _width_of_sign(b: Builder, text: StringValue) -> Expr:
    def is_sign() -> Expr:
        code = strings.in_memory(b, text).code(b, ZERO)
        return any_of(op("eq", code, ord(sign)) for sign in "+-")

    return cast(strings.and_then(b, op("lt", 0, text.length(b)), is_sign), ScalarType.I64)


def _justified(
    name: str, b: Builder, text: StringValue, width: Value, fill: Value | None = None, /
) -> Value:
    return _padded(name, b, text, width, fill or Constant(" " if text.kind is str else b" "))


method(StringValue, "ljust")(partial(_justified, "ljust"))
method(StringValue, "rjust")(partial(_justified, "rjust"))


@method(StringValue, "zfill")
def _zfill(b: Builder, text: StringValue, width: Value, /) -> Value:
    return _padded("zfill", b, text, width, Constant("0" if text.kind is str else b"0"))


@dataclass(frozen=True)
class _Translation(Compound):
    """What `str.maketrans` makes of constants."""

    arguments: tuple[str, ...]

    def describe(self) -> str:
        return "a table for `translate`"


@function(str.maketrans)
def _maketrans(b: Builder, /, *arguments: Value) -> Value:
    given = tuple(each.object if isinstance(each, Constant) else None for each in arguments)
    if not all(type(each) is str for each in given):
        raise TextWork("it makes a table for `translate` from more than constant strings")
    b.inputs.inspect(texts.translation_table, *given)
    return _Translation((), tuple(map(str, given)))


def _table_at(b: Builder, table: Value) -> Path:
    if isinstance(table, _Translation):
        return b.inputs.derive(texts.translation_table, *table.arguments)
    if not (isinstance(table, PyObjectValue) and type(table.sample) is dict):
        raise TextWork(f"it translates by {table.describe()}")
    given = b.input_objects.canonical(table)

    def require_unchanged(_: ir.Program) -> list[str]:
        if b.input_objects.is_written(given):
            raise TextWork("it uses the table of a `translate` as a dict too")
        return []

    b.input_objects.unboxed(given)  # which counts as a read of a container
    b.input_objects.touch(ITEMS, given.path)
    b.input_objects.finalisers["translates", given.path] = require_unchanged
    return Path(given.path)


@method(StringValue, "translate")
def _translate(b: Builder, text: StringValue, table: Value, /) -> Value:
    if text.kind is not str:
        raise TextWork("`translate` of bytes is not compiled")
    inputs, path = b.inputs, _table_at(b, scalars.present(b, table))
    has_runs, owner = inputs.inspect(texts.has_runs, path), text_storage.new(b)
    arrays = inputs.derive(texts.translation, path, has_runs)

    def array(number: int) -> View:
        view = inputs.converted(inputs.derive(operator.getitem, arrays, number), 1, "translation")
        assert isinstance(view, View)
        return view

    def entry(number: int, index: Expr) -> Expr:
        return cast(views.element(b, array(number), (index,)), ScalarType.I64)

    def write_run(start: Expr) -> None:
        at, ended = b.hidden_key("at", python_int(start)), control.JoinPoint(b.scope, None)

        def step(_: Expr) -> None:
            index = scalars.as_index(b, b.env[at])
            code = entry(1, index)
            control.branch(b, op("lt", code, 0), lambda: control.jump(b, ended), lambda: None)
            text_storage.append(b, owner, code)
            b.env[at] = python_int(plus(index, 1))

        control.block(b, ended, lambda: control.loop(b, None, [at], step, from_numpy=True))

    def translate(index: Expr) -> None:
        code, count = text.code(b, index), array(0).shape[0]
        listed = entry(0, b.read(op("min", code, minus(count, 1))))
        new = b.read(select(op("lt", code, count), listed, code))
        control.branch(
            b, op("le", 0, new), lambda: text_storage.append(b, owner, new), lambda: None
        )
        if has_runs:
            is_run = op("lt", new, texts.DELETED)
            control.branch(b, is_run, lambda: write_run(minus(integer(-2), new)), lambda: None)

    with b.character_loops():
        text_storage.repeat(b, text.length(b), translate)
    return strings.result(b, strings.written_to(b, str, owner))
