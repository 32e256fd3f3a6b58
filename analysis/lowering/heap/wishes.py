"""Which tables would let a refused region compile.

Objects and lists are first held in cheaper ways: by value, or as columns of their containers. Each
place that cannot go on with those makes a wish, which is granted only if the region is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from types import NoneType
from typing import Any

from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.columns import Column
from autopar.analysis.lowering.containers.input_lists import Element, InputList
from autopar.analysis.lowering.containers.objects import Object, PartialObject
from autopar.analysis.lowering.core import list_storage
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.nested_lists import InnerList
from autopar.analysis.lowering.core.values import OptionalValue, PyObjectValue, TupleValue, Value
from autopar.analysis.lowering.heap.references import Reference
from autopar.analysis.lowering.heap.schema import Decision, can_have_a_table
from autopar.analysis.lowering.heap.shared_lists import SharedList


def _types_of(b: Builder, value: Value) -> list[type]:
    match value:
        case PyObjectValue(_, sample):
            return [type(sample)]
        case Element(column=column) | InputList(column=column):
            return list(columns.types_in(b, column) - {NoneType})
        case Object(kind=kind) | PartialObject(kind=kind):
            return [kind]
        case Reference(tables=tables):
            return [table.kind for table in tables]
    return []


def for_rows(b: Builder, value: Value) -> list[Decision]:
    """What makes the value a reference."""
    if keys := list_keys(b, value):
        return [("same lists", keys[0], key) for key in keys]
    kinds = _types_of(b, value)
    level = {Object: "allocated", PartialObject: "early"}.get(type(value), "tabled")
    return [(level, kind) for kind in kinds] if all(map(can_have_a_table, kinds)) else []


def for_meeting(b: Builder, first: Value, second: Value) -> list[Decision]:
    """What lets two values share a variable."""
    keys = list_keys(b, first), list_keys(b, second)
    if any(keys):
        return (
            [("same lists", keys[0][0], key) for key in (*keys[0], *keys[1])] if all(keys) else []
        )
    both = for_rows(b, first), for_rows(b, second)
    if not all(both):
        return []
    # A given object can be held by value, beside the new ones of its class.
    is_given = any(isinstance(value, PyObjectValue | Element) for value in (first, second))
    if is_given and len({kind for _, kind in (*both[0], *both[1])}) == 1:
        return [("tabled", both[0][0][1])]
    return [*both[0], *both[1]]


def for_storing(b: Builder, value: Value, key: Hashable) -> Iterator[Decision]:
    """What lets the slot with this key hold the value."""
    match value:
        case OptionalValue(_, inner):
            yield from for_storing(b, inner, key)
        case TupleValue(items):
            for position, item in enumerate(items):
                yield from for_storing(b, item, (key, position))
        case Object(parts):
            if any(any(for_storing(b, part, key)) for part in parts):
                yield from for_rows(b, value)
        case Reference() | SharedList():
            pass
        case _ if keys := list_keys(b, value):
            yield from (("same lists", key, own) for own in keys)
        case _:
            yield from for_rows(b, value)


def list_keys(b: Builder, value: Value) -> list[Hashable]:
    """The keys of the lists that the value may be. There are none unless it is a list."""
    match value:
        case SharedList(table=table):
            return [table.key]
        case PyObjectValue(_, sample) if type(sample) is list:
            return [Column(id(sample))]
        case Element(column=column) | InputList(column=column) if _types_of(b, value) == [list]:
            return [column]
        case ListValue(items=items):
            return [key for place in items.places if (key := _key_at(place))]
        case InnerList():
            return rows_of(b, value.outer)
    return []


def rows_of(b: Builder, container: ListValue) -> list[Hashable]:
    """The keys of the lists that have been put in a container."""
    places = list_storage.pool_mates(b, container)
    return list(dict.fromkeys(key for place in places for key in b.heap.rows.get(place, ())))


def _key_at(place: Hashable) -> Hashable:
    match place:
        case "copied in", Column() as items:
            return items.parent
        case _, Column() as rows:
            return rows
        case ((ast.AST(), *_) as route, *_):
            return made_at(route)
    return None


def made_at(route: Any) -> Hashable:
    """An empty display has one key wherever it is inlined, which saves many restarts."""
    is_empty = isinstance(route[0], ast.List) and not route[0].elts
    return "made", route[:1] if is_empty else route


def for_shared(groups: Mapping[Hashable, tuple[Sequence[Any], bool]]) -> Iterator[Decision]:
    """What lets objects be reached in several ways. The flag tells that a group is written."""
    found = {key: {id(thing): thing for thing in things} for key, (things, _) in groups.items()}
    for one, other in combinations_with_replacement(groups, 2):
        is_written = groups[one][1] or groups[other][1]
        if not is_written or (one == other and len(found[one]) == len(groups[one][0])):
            continue
        for kind in {type(found[one][k]) for k in found[one].keys() & found[other].keys()}:
            if kind is list:
                yield "same lists", one, other
            elif can_have_a_table(kind):
                yield "tabled", kind
