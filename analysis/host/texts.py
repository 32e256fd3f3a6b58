"""Conversion between strings and arrays of code points, and tables for the methods of `str`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import repeat
from operator import add, getitem
from typing import Any, TypeAlias

import numpy as np

Column: TypeAlias = np.ndarray[Any, Any]

LAST_CODE = 0x10FFFF
TABULATED = 0x20000  # code points, in which all scripts with case lie
SPECIAL = -1  # in a table of cases: it becomes several characters, or its neighbours decide
DELETED = -1  # in a translation, which also ends each run of several characters
# Bits in the table of a predicate: it holds of the character, and the character does not spoil it.
HOLDS, ALLOWS = 1, 2
_WITNESSES = {"isupper": "A", "islower": "a", "isalpha": "a", "isspace": " "}
_SIGMA = 0x3A3


def codes_of(text: str | bytes) -> Column:
    if isinstance(text, bytes):
        return np.frombuffer(text, np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint32)


def decoded(codes: Column) -> str:
    return str(np.ascontiguousarray(codes, "<u4").data, "utf-32-le", "surrogatepass")


def strings_at(codes: Column, starts: Column, lengths: Column) -> Column:
    """An array of objects. Only the codes that they span are decoded."""
    stops = starts + lengths
    first, end = (int(starts.min()), int(stops.max())) if len(starts) else (0, 0)
    spans = map(slice, (starts - first).tolist(), (stops - first).tolist())
    return np.fromiter(map(getitem, repeat(decoded(codes[first:end])), spans), object, len(starts))


def starts_end_to_end(lengths: Sequence[Column], field: int) -> Column:
    """Where one field's strings start, if those of all fields lie record after record."""
    table = np.column_stack(lengths)
    starts: Column = table.cumsum().reshape(table.shape)[:, field] - lengths[field]
    return starts


def is_ascii(text: str | bytes) -> bool:
    return isinstance(text, bytes) or text.isascii()


def require_ascii(text: str | bytes) -> None:
    if not is_ascii(text):
        raise ValueError("it is not in ASCII")


def table_of(method: str, count: int) -> Column:
    """What a method of `str` makes of each of the first code points."""
    return _table_of(method, count)


@cache
def _table_of(method: str, count: int) -> Column:
    characters, action = decoded(np.arange(count)), getattr(str, method)
    if method.startswith("is"):
        pairs = map(add, repeat(_WITNESSES.get(method, "0")), characters)
        holds, allows = (np.fromiter(map(action, x), np.int32, count) for x in (characters, pairs))
        return holds * HOLDS | allows * ALLOWS
    results = list(map(action, characters))
    lengths = np.fromiter(map(len, results), np.int64, count)
    table: Column = codes_of("".join(results))[lengths.cumsum() - lengths].astype(np.int32)
    table[lengths != 1] = SPECIAL
    if method == "lower":
        table[_SIGMA : _SIGMA + 1] = SPECIAL
    return table


def translation_table(*arguments: Any) -> dict[int, Any]:
    return str.maketrans(*arguments)


def has_runs(table: dict[Any, Any]) -> bool:
    return any(type(value) is str and len(value) > 1 for value in list(table.values()))


def translation(table: dict[Any, Any], may_have_runs: bool) -> tuple[Column, Column]:
    """A code for each up to the greatest key, and the runs. Run number `k` has code `-2 - k`."""
    entries, runs = dict.copy(table), list[int]()
    if not all(type(key) is int and 0 <= key <= LAST_CODE for key in entries):
        raise TypeError("a key of a translation is no code point")
    codes = np.arange(max(entries, default=0) + 1, dtype=np.int32)
    for key, value in entries.items():
        if value is None or (type(value) is str and len(value) <= 1):
            codes[key] = ord(value) if value else DELETED
        elif type(value) is int and 0 <= value <= LAST_CODE:
            codes[key] = value
        elif type(value) is str and may_have_runs:
            codes[key] = -2 - len(runs)
            runs += [*map(ord, value), DELETED]
        else:
            raise TypeError("a value of a translation is no character")
    return codes, np.array(runs, np.int32)
