"""Emulation of CPython's set iteration order, by filling a hash table as it does."""

from __future__ import annotations

import sys
from functools import cache, partial
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import between, cast, integer, op, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import long_tuples
from autopar.analysis.lowering.containers.prelude import EMPTY, helper, run, truncate
from autopar.analysis.lowering.core import lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import TupleValue, Value, python_int
from autopar.analysis.lowering.python import iteration

_MODULUS = (1 << 61) - 1
# Those of xxHash, on which the hash of a tuple is based.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261
_LENGTH_MASK = _PRIME_5 ^ 3527539
_HASH_OF_ONE_AND_TWO = -3550055125485641917
_NEIGHBOURS = 9
_SHIFT = 5
_UNSIGNED = (1 << (64 - _SHIFT)) - 1
_LARGE = 50_000


@helper
def _seat(table: Any, code: int, entry: int) -> None:
    mask = len(table) - 1
    start, rest = code & mask, code
    while True:
        for at in range(start, start + (_NEIGHBOURS + 1 if start + _NEIGHBOURS <= mask else 1)):
            if table[at] == EMPTY:
                table[at] = entry
                return
        rest = (rest >> _SHIFT) & _UNSIGNED
        start = (5 * start + 1 + rest) & mask


@helper
def _arrange(codes: Any, table: Any, order: Any) -> None:
    """Fills `order` with the numbers of distinct keys, which were added with these hashes."""
    size, done, has_grown = 8, 0, True
    while has_grown:
        truncate(table, 0)
        for _ in range(size):
            table.append(EMPTY)
        # Those that were there before the table grew go first, in the order that they had.
        earlier, step = done, 0
        while step < len(codes) and 5 * step < 3 * (size - 1):
            entry = order[step] if step < earlier else step
            _seat(table, codes[entry], entry)
            step += 1
        truncate(order, 0)
        for at in range(size):
            if table[at] != EMPTY:
                order.append(table[at])
        done, has_grown = step, 5 * step >= 3 * (size - 1)
        while has_grown and size <= done * (2 if done > _LARGE else 4):
            size *= 2


@cache
def _suits_this_python() -> bool:
    if sys.hash_info.modulus != _MODULUS or hash((1, 2)) != _HASH_OF_ONE_AND_TWO:
        return False
    keys, order = [(k**3 - 999) * 1024 + k % 3 for k in range(400)], list[int]()
    _arrange(keys, [], order)
    return [keys[entry] for entry in order] == list(set(keys))


def _with_item(b: Builder, so_far: Expr, item: Value) -> Expr:
    lane = b.op("mul", cast(_hash(b, item), ScalarType.U64), _PRIME_2)
    total = b.op("add", cast(so_far, ScalarType.U64), lane)
    rotated = b.op("or", b.op("shl", total, 31), b.op("shr", total, 33))
    return b.read(cast(b.op("mul", rotated, _PRIME_1), ScalarType.I64))


def _hash(b: Builder, key: Value) -> Expr:
    if isinstance(key, TupleValue) or long_tuples.is_long(b, key):
        total = long_tuples.folded(b, key, integer(_PRIME_5), partial(_with_item, b))
        length = b.op("xor", cast(iteration.length(b, key), ScalarType.U64), _LENGTH_MASK)
        code = b.read(cast(b.op("add", cast(total, ScalarType.U64), length), ScalarType.I64))
        b.replay_unless(op("ne", code, -1), "a tuple has a reserved hash")
        return code
    if not scalars.is_integer(key, or_bool=True):
        raise ContainerUse(f"it relies on the order of a set that holds {key.describe()}")
    number = scalars.as_index(b, key)
    b.replay_unless(between(1 - _MODULUS, number, _MODULUS - 1), "a set holds a huge number")
    return b.read(select(op("eq", number, -1), integer(-2), number))


def arrange(b: Builder, keys: ListValue, order: ListValue) -> None:
    """Fills an empty list with the positions of the keys of a set that has only been added to."""
    if not _suits_this_python():
        raise ContainerUse("it relies on the order of a set")
    codes, table = lists.new(b, "hashes"), lists.new(b, "table")
    for items in (codes, table, order):
        lists.append(b, items, python_int(b.read(integer(0))))
        lists.shorten(b, items, integer(0))
    iteration.each(b, keys, lambda key: lists.append(b, codes, python_int(_hash(b, key))))
    run(b, _arrange, codes, table, order)
