"""Cursors: a position in what a `for` loop runs over, shared between CPython and kernels.

A kernel gets a description of the iterable (see `lowering.loop_slices`) and a position. CPython
gets an iterator that starts there.
"""

from __future__ import annotations

import gc
import itertools
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import GeneratorType
from typing import Any, TypeAlias

from autopar.jit import table_cursors

Description: TypeAlias = tuple[Any, ...]

_SEQUENCES = (list, tuple, str, bytes)
_TABLES = (dict, set, frozenset)
_ASPECTS: dict[type, str | None] = {
    **dict.fromkeys((type({}.keys()), type(iter({})), type(iter(set())))),
    **dict.fromkeys((type({}.values()), type(iter({}.values()))), "values"),
    **dict.fromkeys((type({}.items()), type(iter({}.items()))), "items"),
}


class _Indexed:
    """Has the iterator that an array has."""

    __getitem__ = operator.getitem


_SAMPLES: tuple[Any, ...] = ([], (), "", "é", b"", range(0), _Indexed())
_SEQUENCE_ITERATORS = frozenset(type(iter(sample)) for sample in _SAMPLES)
_REVERSED: tuple[type, ...] = (type(reversed([])), reversed)
# These have copied their inputs, so taking items early has no effect.
_SELF_CONTAINED = (
    *(itertools.product, itertools.permutations, itertools.repeat),
    *(itertools.combinations, itertools.combinations_with_replacement),
)
_BATCH = 1 << 16
_ENDLESS = 1 << 50  # more iterations than CPython could run


class _Opaque(Exception):
    """Only CPython can tell what the iterable gives."""


class Cursor:
    """A position in an iterable: that of the item which CPython's iterator gave last."""

    def __init__(self, description: Description, items: Iterator[Any] | None) -> None:
        """`items` is the iterator to advance, unless a new one can start at any position."""
        self.description, self.position = description, 0
        self._is_seekable = items is None
        self.items = _iterator(description, 0) if items is None else items

    @property
    def remaining(self) -> int:
        return min(max(_length(self.description) - self.position, 1), _ENDLESS)

    def run_of(self, count: int) -> tuple[Iterator[Any], int]:
        """The rest of `count` items that begin here, and how many `items` will then have given."""
        match self.description:
            case "range", start, stop, step:  # which is faster than a slice of its iterator
                after = self.position + 1
                return iter(range(start, stop, step)[after : after + count - 1]), 1
        return itertools.islice(self.items, count - 1), count

    def advance(self, count: int, *, taken: int) -> None:
        """Moves past `count` items, of which `items` has given the first few."""
        self.position += count
        if count > taken and self._is_seekable:
            self.items = _iterator(self.description, self.position)
        else:
            deque(itertools.islice(self.items, count - taken), 0)


def cursors_over(iterable: Any, bars: list[Any], *, is_new: bool) -> Iterable[Cursor] | None:
    """Cursors that together give the iterable's items, or None if it is opaque.

    The progress bars around it are added to `bars`. Only if it `is_new` is an iterator known to
    have no other user.
    """
    kind = type(iterable)
    if is_new and kind in _SELF_CONTAINED:
        batches = iter(lambda: list(itertools.islice(iterable, _BATCH)), [])
        return (Cursor((None, batch), None) for batch in batches)
    try:
        description = _described(iterable, bars, is_new=is_new)
    except _Opaque:
        return None
    return [Cursor(description, None if _is_seekable(description) else _iterator(description, 0))]


def _sequences() -> tuple[Any, ...]:
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    return (*_SEQUENCES, array) if array else _SEQUENCES


def _described(thing: Any, bars: list[Any], *, is_new: bool) -> Description:
    if (labels := table_cursors.labels_in(thing)) is not None:
        thing = labels
    kind = type(thing)
    if kind is range:
        return "range", thing.start, thing.stop, thing.step
    if (kind in _sequences() and getattr(thing, "shape", None) != ()) or issubclass(kind, _TABLES):
        if kind.__iter__ in (base.__iter__ for base in (*_sequences(), *_TABLES)):
            return None, thing
    elif kind in _ASPECTS and (is_new or not isinstance(thing, Iterator)):
        table = next((held for held in gc.get_referents(thing) if isinstance(held, _TABLES)), None)
        # As in `super().items()`, the view may not be the one that the table's own class gives.
        is_plain = all(
            any(getattr(type(table), name, 0) is getattr(base, name, None) for base in _TABLES)
            for name in ("__iter__", "__len__", _ASPECTS[kind] or "__iter__")
        )
        if table is not None and is_plain and operator.length_hint(thing) == len(table):
            return _ASPECTS[kind], table
    elif is_new and _is_a_bar(thing):
        bars.append(thing)
        is_new = _has_one_holder(vars(thing), "iterable")
        return _described(thing.iterable, bars, is_new=is_new)
    elif is_new:
        return _described_iterator(thing, bars)
    raise _Opaque


def _described_iterator(thing: Any, bars: list[Any]) -> Description:
    kind = type(thing)
    if kind is itertools.count:
        numbers = repr(thing).removeprefix("count(").removesuffix(")").split(", ")
        if all(number.lstrip("-").isdigit() for number in numbers):
            start, step = map(int, [*numbers, "1"][:2])
            stop = (1 if step > 0 else -1) << 62
            if step and (stop - start) // step >= _ENDLESS:
                return "range", start, stop, step
    elif kind in _SEQUENCE_ITERATORS or kind in _REVERSED:
        _, (sequence,), *place = thing.__reduce__()
        if kind in _SEQUENCE_ITERATORS and not any(place):
            return _described(sequence, bars, is_new=False)
        if type(sequence) in _sequences() and kind in _REVERSED and place == [len(sequence) - 1]:
            return "reversed", sequence, len(sequence)
    elif kind in (enumerate, zip):
        _, parts, *is_strict = thing.__reduce__()
        counts = [sys.getrefcount(parts[k]) for k in range(1 if kind is enumerate else len(parts))]
        inner = [
            _described(parts[k], bars, is_new=count <= _alone_in_a(kind))
            for k, count in enumerate(counts)
        ]
        if inner and not is_strict:
            return ("zip", *inner) if kind is zip else ("enumerate", *inner, parts[1])
    elif kind is GeneratorType and not thing.gi_suspended and thing.gi_frame:
        bar = thing.gi_frame.f_locals.get("self")
        if _is_a_bar(bar) and thing.gi_code is type(bar).__iter__.__code__:
            return _described(bar, bars, is_new=True)
        if (frame := table_cursors.frame_behind(thing)) is not None:
            return "iterrows", frame
    raise _Opaque


def _alone_in_a(kind: Any) -> int:
    """The count of references to an iterator that only an `enumerate` or a `zip` holds."""
    thing = kind([])
    parts = thing.__reduce__()[1]
    return sys.getrefcount(parts[0])


def _has_one_holder(table: dict[str, Any], key: str) -> bool:
    model = {key: object()}
    return sys.getrefcount(table[key]) <= sys.getrefcount(model[key])


def _is_a_bar(thing: object) -> bool:
    tqdm = sys.modules.get("tqdm.std")
    kind = type(thing)
    return bool(tqdm and issubclass(kind, tqdm.tqdm) and kind.__module__.startswith("tqdm."))


def _parts(description: Description) -> Description:
    return description[1:2] if description[0] == "enumerate" else description[1:]


def _is_seekable(description: Description) -> bool:
    if description[0] in ("enumerate", "zip"):
        return all(map(_is_seekable, _parts(description)))
    return not isinstance(description[1], _TABLES)


def _length(description: Description) -> int:
    match description:
        case "enumerate" | "zip", *_:
            return min(map(_length, _parts(description)))
        case "range", start, stop, step:
            return int(-((start - stop) // step))
    return len(description[1])


def _iterator(description: Description, position: int) -> Iterator[Any]:
    items: Any
    match description:
        case "range", start, stop, step:
            return iter(range(start + position * step, stop, step))
        case "enumerate", inner, start:
            return enumerate(_iterator(inner, position), start + position)
        case "zip", *parts:
            return zip(*(_iterator(part, position) for part in parts), strict=False)
        case "iterrows", frame:
            return table_cursors.rows_from(frame, position)
        case "reversed", sequence, length:
            items = reversed(sequence)
            items.__setstate__(max(length - 1 - position, -1))
        case None, sequence:
            items = iter(sequence)
            if position:
                items.__setstate__(position)
        case aspect, table:
            items = iter(getattr(dict, aspect)(table))
    result: Iterator[Any] = items
    return result
