"""Marshalling of Python objects to arrays and back, run before and after a kernel.

A conversion that raises counts as a failed guard. None of them runs any of the user's code.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise, repeat
from operator import attrgetter, contains, itemgetter, ne
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import list_access, mappings
from autopar.analysis.host.pools import Pools, Serials, restored
from autopar.analysis.ir.types import (
    EXACT_IN_A_FLOAT,
    PYTHON_KINDS,
    SCALAR_KINDS,
    TAGGED_TYPES,
    ScalarType,
)

Objects: TypeAlias = Sequence[Any]
Table: TypeAlias = np.ndarray[Any, Any]

_TAGS = {option: tag for tag, option in enumerate(TAGGED_TYPES)}
_FEW = 200  # objects, for which a set is quicker than sorting


def boxed(thing: object) -> Objects:
    return [thing]


def one_for_each(container: Objects) -> Table:
    return np.empty(len(container), bool)


def types_in(objects: Objects) -> frozenset[type]:
    return list_access.types_in(objects)


def lengths_in(objects: Objects) -> frozenset[int]:
    return frozenset(map(len, objects))


def require_types(objects: Objects, allowed: frozenset[type]) -> None:
    if not types_in(objects) <= allowed:
        raise TypeError("they are of several types")


def require_length(objects: Objects, length: int) -> None:
    if not lengths_in(objects) <= {length}:
        raise ValueError("they differ in length")


def require_short(objects: Objects, most: int) -> None:
    if max(map(len, objects), default=0) > most:
        raise ValueError(f"one has over {most} items")


def require_distinct(written: int, *groups: Objects) -> None:
    """Guards that no object in the first few groups occurs a second time in any group."""
    if sum(map(len, groups)) <= _FEW:
        seen = set(map(id, chain.from_iterable(groups[:written])))
        others = map(id, chain.from_iterable(groups[written:]))
        is_twice = len(seen) < sum(map(len, groups[:written]))
        is_twice = is_twice or not seen.isdisjoint(others)
    else:
        # Addresses are even, which leaves the last bit to mark those that are only read.
        marked = [addresses(group) | (k >= written) for k, group in enumerate(groups)]
        ordered = np.sort(np.concatenate(marked))
        is_twice = ((ordered[:-1] | 1 == ordered[1:] | 1) & (ordered[:-1] & 1 == 0)).any()
    if is_twice:
        raise ValueError("an object occurs twice")


def addresses(objects: Objects) -> Table:
    """Their ids, several times sooner than from `id`."""
    return np.frombuffer(np.fromiter(objects, object, len(objects)).tobytes(), np.intp)


def namespaces_of(objects: Objects) -> Objects:
    return list(map(vars, objects))


def require_absent(thing: object, objects: Objects) -> None:
    if id(thing) in addresses(objects):
        raise ValueError("it is among them")


def require_no_namespace(tables: Objects, objects: Objects) -> None:
    """Guards that no dict is the `__dict__` of one of the objects. Those have names for keys."""
    may_be_one = len(tables) > 1 or any(type(next(iter(table), "")) is str for table in tables)
    if may_be_one and np.isin(addresses(namespaces_of(objects)), addresses(tables)).any():
        raise ValueError("a dict holds the attributes of an object")


def all_have(namespaces: Objects, name: str) -> bool:
    return all(map(contains, namespaces, repeat(name)))


def require_own(namespaces: Objects, name: str) -> None:
    if not all_have(namespaces, name):
        raise AttributeError(f"one has no `{name}` of its own")


def items_of(holders: Objects) -> Objects:
    return list(chain.from_iterable(holders))


def values_of(holders: Objects) -> Objects:
    return items_of(list(map(dict.values, holders)))


def contents_of(holders: Objects) -> tuple[Objects, Objects, Objects]:
    """Their lengths, items and any values, which agree although other threads may resize them.

    They are taken by one call that runs no bytecode, so that no other thread gets a turn.
    """
    count = len(holders)
    values = map(dict.values, holders) if count and type(holders[0]) is dict else ()
    found = list(chain(map(len, holders), chain.from_iterable(chain(holders, values))))
    lengths = found[:count]
    del found[:count]
    total = sum(lengths)
    rest = found[total:]
    del found[total:]
    return lengths, found, rest


def lengths_among(contents: Sequence[Objects], *shape: int) -> Table:
    return np.fromiter(contents[0], np.int64, len(contents[0])).reshape(shape)


def attributes_of(holders: Objects, name: str) -> Objects:
    return list(map(attrgetter(name), holders))


def entries_of(holders: Objects, key: str | int) -> Objects:
    return list(map(itemgetter(key), holders))


def width_of(holders: Objects) -> int:
    (width,) = lengths_in(holders) or {0}
    return width


def lengths_of(holders: Objects, *shape: int) -> Table:
    return np.fromiter(map(len, holders), np.int64, len(holders)).reshape(shape)


def starts_of(lengths: Table) -> Table:
    starts: Table = lengths.cumsum().reshape(lengths.shape) - lengths
    return starts


def are_there(objects: Objects, *shape: int) -> Table:
    return np.array([thing is not None for thing in objects], bool).reshape(shape)


def identities_of(objects: Objects, *shape: int) -> Table:
    return np.fromiter(map(id, objects), np.int64, len(objects)).reshape(shape)


def joined(texts: Objects, kind: type) -> Any:
    return kind().join(texts)


@dataclass(frozen=True)
class Encoding:
    """How numbers lie in arrays: whether each is there, its value, and its type if that varies."""

    types: tuple[type, ...]
    kind: ScalarType
    may_be_none: bool
    options: tuple[Any, ...] = ()  # if any, the objects are these, kept by position
    option_type: type = str
    has_nans: bool = False  # else none may be one; see `numbered`


def encoded(objects: Objects, encoding: Encoding, *shape: int) -> tuple[Table, ...]:
    fields = _encoded(objects, encoding, *shape)
    may_be_nan = encoding.kind.is_inexact and not encoding.has_nans and len(objects)
    if may_be_nan and (least := fields[encoding.may_be_none].min()) != least:
        raise ValueError("one is NaN")
    return fields


def has_nan(objects: Objects) -> bool:
    return any(map(ne, objects, objects))


def nans_in(objects: Objects, fields: Sequence[Table], encoding: Encoding) -> Objects:
    positions = np.flatnonzero(np.isnan(fields[encoding.may_be_none]))
    return list(map(objects.__getitem__, positions.tolist()))


def numbered(fields: Sequence[Table], encoding: Encoding, base: int) -> tuple[Table, ...]:
    """With one more field, in which the NaNs have consecutive numbers; see `identities`."""
    is_nan = np.isnan(fields[encoding.may_be_none])
    numbers = np.zeros(is_nan.shape, np.int64)
    numbers[is_nan] = base + np.arange(np.count_nonzero(is_nan))
    return (*fields, numbers)


def _encoded(objects: Objects, encoding: Encoding, *shape: int) -> tuple[Table, ...]:
    if encoding.options:
        require_types(objects, frozenset({encoding.option_type}))
        options, keys = (
            each if encoding.option_type is str else map(id, each)
            for each in (encoding.options, objects)
        )
        objects = list(map({option: k for k, option in enumerate(options)}.__getitem__, keys))
    if len(encoding.types) == 1 and not encoding.may_be_none:
        numbers = list_access.numbers_in(objects, encoding.kind.dtype)
        if numbers is not None and type(objects[0]) is encoding.types[0]:
            return (numbers.reshape(shape),)
    found, count, fields = types_in(objects), len(objects), []
    if encoding.may_be_none:
        fields.append(np.fromiter((thing is not None for thing in objects), bool, count))
    if NoneType in found and encoding.may_be_none:
        filler = encoding.types[0](0)
        objects = [filler if thing is None else thing for thing in objects]
        found = types_in(objects)
    if not found.issubset(encoding.types):
        raise TypeError("they are of several types")
    with np.errstate(all="ignore"):
        numbers = np.fromiter(objects, encoding.kind.dtype, count)
    fields.append(numbers)
    if len(found) > 1:
        tags = np.fromiter(map(_TAGS.__getitem__, map(type, objects)), np.uint8, count)
    else:
        tags = np.broadcast_to(np.uint8(_TAGS[next(iter(found), encoding.types[0])]), count)
    for option in found:
        kind = SCALAR_KINDS[option]
        if not encoding.kind.holds(kind):
            is_whole = kind.is_integer and encoding.kind.part is ScalarType.F64
            if not (is_whole and (abs(numbers[tags == _TAGS[option]]) < EXACT_IN_A_FLOAT).all()):
                raise ValueError("no one machine type holds them all")
    if len(encoding.types) > 1:
        fields.append(tags.copy())
    return tuple(field.reshape(shape) for field in fields)


def counters_for(holders: Objects, *shape: int) -> Table:
    return np.zeros(len(holders), np.int64).reshape(shape)


def copies_of(fields: Sequence[Table]) -> tuple[Table, ...]:
    return tuple(field.copy() for field in fields)


def marks_for(fields: Sequence[Table], dtype: type) -> Table:
    return np.zeros(fields[0].shape, dtype)


def with_type(number: complex, tag: int) -> object:
    option = TAGGED_TYPES[tag]
    return option(number if SCALAR_KINDS[option].is_complex else number.real)


def all_with_types(numbers: np.ndarray[Any, Any], tags: np.ndarray[Any, Any]) -> list[Any]:
    option = TAGGED_TYPES[tags[0]] if len(tags) else None
    if option and SCALAR_KINDS[option].dtype == numbers.dtype and (tags == tags[0]).all():
        return numbers.tolist() if option in PYTHON_KINDS else list(numbers)
    return list(map(with_type, numbers.tolist(), tags.tolist()))


def decoded(encoding: Encoding, fields: Sequence[Table], pools: Pools) -> list[Any]:
    numbers, *tags = fields[encoding.may_be_none : len(fields) - encoding.has_nans]
    tags = tags or [np.broadcast_to(np.uint8(_TAGS[encoding.types[0]]), numbers.shape)]
    objects = all_with_types(numbers, tags[0])
    if encoding.options:
        return list(map(encoding.options.__getitem__, objects))
    for position in np.flatnonzero(~fields[0]).tolist() if encoding.may_be_none else ():
        objects[position] = None
    if encoding.has_nans:
        return restored(objects, fields[-1], pools, Serials())
    return objects


def forms_in(arrays: Objects) -> frozenset[tuple[type, np.dtype[Any], int, bool]]:
    return frozenset(
        (a.dtype.type, a.dtype, a.ndim, a.ndim == 1 or a.flags.c_contiguous) for a in arrays
    )


def shapes_in(arrays: Objects) -> frozenset[tuple[int, ...]]:
    return frozenset(map(attrgetter("shape"), arrays))


def end_to_end(arrays: Objects, forms: frozenset[Any], most_elements: int) -> Table:
    if forms_in(arrays) != forms:
        raise TypeError("the arrays differ in dtype, dimensions or order")
    if sum(map(attrgetter("size"), arrays)) > most_elements * len(arrays):
        raise ValueError("the arrays are too large to copy")
    return np.concatenate(arrays, axis=None)


def stacked(elements: Table, arrays: Objects, *shape: int) -> Table:
    (inner,) = shapes_in(arrays)
    return elements.reshape(*shape, *inner)


def extents_of(arrays: Objects, *shape: int) -> Table:
    """Where each array starts among the elements of all, and then its shape."""
    shapes = np.array(list(map(attrgetter("shape"), arrays)), np.int64)
    extents = np.column_stack([starts_of(shapes.prod(axis=1)), shapes])
    return extents.reshape(*shape, extents.shape[1])


def require_separate_memory(written: int, *groups: Objects) -> None:
    """Guards that the arrays of the first few groups are writeable, and overlap no other."""
    changed, arrays = items_of(groups[:written]), items_of(groups)
    if not all(a.flags.writeable and (a.flags.forc or 0 not in a.strides) for a in changed):
        raise ValueError("an array is read-only")
    if all(array.flags.owndata for array in arrays):
        require_distinct(written, *groups)
        return
    if mappings.any_mirrors(changed, arrays):
        raise ValueError("two arrays map the same bytes")
    spans = sorted((*byte_bounds(a), k < len(changed)) for k, a in enumerate(arrays) if a.size)
    reach = 0
    for (_, end, is_changed), (start, _, next_is_changed) in pairwise(spans):
        reach = max(reach, end)
        if (is_changed and start < end) or (next_is_changed and start < reach):
            raise ValueError("two arrays overlap")


def elements_in(buffer: Any) -> Table:
    return np.frombuffer(buffer, getattr(buffer, "typecode", "B"))
