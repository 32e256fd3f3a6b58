"""Lowering of the string methods that search: `find`, `count`, `strip`, `split` and the like.

What they give are parts of the string, which share its memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, any_of, minus, op, plus, select
from autopar.analysis.lowering.containers import chars, prelude, strings
from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.containers.strings import Literal, StringValue
from autopar.analysis.lowering.core import lists, nested_lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Indexed,
    TupleValue,
    Value,
    known,
    python_bool,
    python_int,
)
from autopar.analysis.lowering.python import iteration

NO_LIMIT = known(-1)
_LAST_SPACE = 0x3000


def stands_at(text: Any, at: int, part: Any) -> bool:
    """The part must fit."""
    return bool(text.startswith(part, at))


def _is_one_of(text: Any, at: int, characters: Any) -> bool:
    """None stands for white space."""
    return not text[at : at + 1].strip(characters)


def _between(text: Any, start: int, stop: int) -> Any:
    return text[start:stop]


@function(stands_at)
def _lower_stands_at(b: Builder, text: StringValue, at: Value, part: StringValue) -> Value:
    whole = strings.in_memory(b, text)
    return python_bool(strings.matches_at(b, whole, scalars.as_index(b, at), part))


@cache
def _spaces(kind: type) -> list[int]:
    if kind is bytes:
        return [code for code in range(256) if bytes([code]).isspace()]
    return [code for code in range(_LAST_SPACE + 1) if chr(code).isspace()]


@function(_is_one_of)
def _lower_is_one_of(b: Builder, text: StringValue, at: Value, characters: Value) -> Value:
    code = text.code(b, scalars.as_index(b, at))
    if not isinstance(characters, StringValue):
        return python_bool(b.read(chars.is_among(code, _spaces(text.kind))))
    if isinstance(characters, Literal):
        members = [each if isinstance(each, int) else ord(each) for each in characters.text]
        return python_bool(b.read(chars.is_among(code, members)))
    codes = Indexed(characters.length(b), lambda k: python_int(characters.code(b, k)))
    return python_bool(iteration.search(b, codes, lambda c: op("eq", scalars.as_index(b, c), code)))


@function(_between)
def _lower_between(b: Builder, text: StringValue, start: Value, stop: Value) -> Value:
    first = scalars.as_index(b, start)
    return strings.piece(b, text, first, minus(scalars.as_index(b, stop), first))


@helper
def _first(text: Any, part: Any, start: int, stop: int) -> int:
    for at in range(start, stop - len(part) + 1):
        if stands_at(text, at, part):
            return at
    return -1


@helper
def _last(text: Any, part: Any, start: int, stop: int) -> int:
    for at in range(stop - len(part), start - 1, -1):
        if stands_at(text, at, part):
            return at
    return -1


@helper
def _count_of_character(text: Any, part: Any, start: int, stop: int) -> int:
    count = 0
    for at in range(start, stop):
        count += stands_at(text, at, part)
    return count


@helper
def _count_apart(text: Any, part: Any, start: int, stop: int) -> int:
    count = 0
    while start + len(part) <= stop:
        is_there = stands_at(text, start, part)
        count += is_there
        start += max(len(part), 1) if is_there else 1
    return count


@helper
def _stripped(text: Any, characters: Any, at_start: bool, at_end: bool) -> Any:
    start, stop = 0, len(text)
    while at_start and start != stop and _is_one_of(text, start, characters):
        start += 1
    while at_end and start != stop and _is_one_of(text, stop - 1, characters):
        stop -= 1
    return _between(text, start, stop)


@helper
def _split_at_spaces(text: Any, pieces: Any, most: int) -> None:
    start = 0
    while True:
        while start != len(text) and _is_one_of(text, start, None):
            start += 1
        if start == len(text):
            return
        stop = start if most else len(text)
        while stop != len(text) and not _is_one_of(text, stop, None):
            stop += 1
        pieces.append(_between(text, start, stop))
        start, most = stop, most - (most > 0)


@helper
def _split_at(text: Any, separator: Any, pieces: Any, most: int) -> None:
    start = 0
    while True:
        at = _first(text, separator, start, len(text) if most else 0)
        pieces.append(_between(text, start, len(text) if at < 0 else at))
        if at < 0:
            return
        start, most = at + len(separator), most - (most > 0)


def run(b: Builder, body: Callable[..., Any], *arguments: Value) -> Value:
    with b.character_loops():
        return prelude.run(b, body, *arguments)


def _bounds(b: Builder, text: StringValue, start: Value, end: Value) -> tuple[Expr, Expr]:
    """Unlike that of a slice, the start may lie past the end, where not even `""` is found."""
    length = text.length(b)

    def bound(given: Value, default: Expr, most: Expr) -> Expr:
        if given is NONE:
            return default
        return b.op("min", op("max", op("wrap", scalars.as_index(b, given), length), 0), most)

    return bound(start, ZERO, plus(length, 1)), bound(end, length, length)


def _search(
    name: str, b: Builder, text: StringValue, sub: Value, start: Value = NONE, end: Value = NONE, /
) -> Value:
    part = strings.operand(b, sub, text.kind)
    counter = _count_of_character if part.length(b) == ONE else _count_apart
    body = counter if name == "count" else _last if name.startswith("r") else _first
    found = run(b, body, text, part, *map(python_int, _bounds(b, text, start, end)))
    if name.endswith("index"):
        is_found = op("le", 0, scalars.as_index(b, found))
        b.replay_unless(is_found, "a string lacks the part that is sought", raises=ValueError)
    return found


def _has_end(
    b: Builder, text: StringValue, part: StringValue, bounds: tuple[Expr, Expr], *, is_start: bool
) -> Expr:
    last = minus(bounds[1], part.length(b))
    at = python_int(bounds[0] if is_start else last)
    fits = op("le", bounds[0], last)
    return strings.and_then(
        b, fits, lambda: scalars.as_scalar(b, run(b, stands_at, text, at, part)).expr
    )


def _has_an_end(
    name: str, b: Builder, text: StringValue, end: Value, start: Value = NONE, stop: Value = NONE, /
) -> Value:
    given, bounds = b.input_objects.unboxed(end), _bounds(b, text, start, stop)
    options = given.items if isinstance(given, TupleValue) else (given,)
    parts = [strings.operand(b, option, text.kind) for option in options]
    is_start = name == "startswith"
    return python_bool(any_of(_has_end(b, text, part, bounds, is_start=is_start) for part in parts))


def _without_end(name: str, b: Builder, text: StringValue, end: Value, /) -> Value:
    part, length = strings.operand(b, end, text.kind), text.length(b)
    is_start = name == "removeprefix"
    has_it = _has_end(b, text, part, (ZERO, length), is_start=is_start)
    count = b.read(select(has_it, part.length(b), ZERO))
    return strings.piece(b, text, count if is_start else ZERO, minus(length, count))


def _strip(name: str, b: Builder, text: StringValue, characters: Value = NONE, /) -> Value:
    removed = NONE if characters is NONE else strings.operand(b, characters, text.kind)
    return run(b, _stripped, text, removed, known(name != "rstrip"), known(name != "lstrip"))


def _separator(b: Builder, text: StringValue, given: Value) -> StringValue:
    separator = strings.operand(b, given, text.kind)
    b.replay_unless(op("lt", 0, separator.length(b)), "a separator is empty", raises=ValueError)
    return separator


@method(StringValue, "split")
def _split(
    b: Builder, text: StringValue, /, sep: Value = NONE, maxsplit: Value = NO_LIMIT
) -> Value:
    pieces, most = lists.new(b, "pieces"), python_int(scalars.as_index(b, maxsplit))
    with nested_lists.filling(b, pieces):
        if sep is NONE:
            run(b, _split_at_spaces, text, pieces, most)
        else:
            run(b, _split_at, text, _separator(b, text, sep), pieces, most)
    return pieces


def _partition(name: str, b: Builder, text: StringValue, sep: Value, /) -> Value:
    separator, length = _separator(b, text, sep), text.length(b)
    is_forward = name == "partition"
    found = run(b, _first if is_forward else _last, text, separator, known(0), python_int(length))
    is_found = op("le", 0, scalars.as_index(b, found))
    start = b.read(select(is_found, scalars.as_index(b, found), length if is_forward else ZERO))
    width = b.read(select(is_found, separator.length(b), ZERO))
    stop = plus(start, width)
    return TupleValue(
        (
            strings.piece(b, text, ZERO, start),
            strings.result(b, text.part(b, start, width), (is_found, separator.origin)),
            strings.piece(b, text, stop, minus(length, stop)),
        )
    )


_HANDLERS: dict[Callable[..., Value], tuple[str, ...]] = {
    _search: ("find", "rfind", "index", "rindex", "count"),
    _has_an_end: ("startswith", "endswith"),
    _without_end: ("removeprefix", "removesuffix"),
    _strip: ("strip", "lstrip", "rstrip"),
    _partition: ("partition", "rpartition"),
}
for _handler, _names in _HANDLERS.items():
    for _name in _names:
        method(StringValue, _name)(partial(_handler, _name))
