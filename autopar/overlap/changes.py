"""Write-back by differences: what calls changed in a worker's copies is done to the originals.

Only the cells, keys and attributes that differ are written, so other calls' changes are kept.
"""

from __future__ import annotations

import operator
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from autopar.analysis.concurrency import pure_library, reachability
from autopar.analysis.concurrency.lazy_numpy import np

Edit: TypeAlias = tuple[Callable[..., object], Any, *tuple[Any, ...]]
"""A function, the object that it changes, and its other arguments."""

_MISSING = object()


class ArgumentSnapshot:
    def __init__(self, things: list[Any]) -> None:
        # An array's memory is among them too, and counts as the array.
        memory = {reachability.items_slot(x)[0] for x in things if isinstance(x, np.ndarray)}
        things = [x for x in things if isinstance(x, np.ndarray) or id(x) not in memory]
        self._copies = [(thing, *part) for thing in things for part in _parts(thing)]

    def edits(self) -> list[Edit]:
        return [edit for thing, compare, old in self._copies for edit in compare(thing, old)]


def apply(edits: list[Edit]) -> None:
    for change, *arguments in edits:
        change(*arguments)


def _parts(thing: Any) -> Iterator[tuple[Callable[[Any, Any], Iterator[Edit]], object]]:
    kind = type(thing)
    if kind in pure_library.ATOMS or kind is tuple:
        return
    if issubclass(kind, dict):
        if "__builtins__" not in thing:  # a function's globals, which have no original
            yield _of_dict, dict(thing)
    elif issubclass(kind, list | deque):
        yield _of_sequence, list(thing)
    elif issubclass(kind, set):
        yield _of_set, set(thing)
    elif kind is np.ndarray and not thing.dtype.hasobject:
        yield _of_array, thing.tobytes()
    elif kind is random.Random:
        yield _of_random, thing.getstate()
    elif pure_library.is_a(thing, "numpy.random", "BitGenerator"):
        yield _of_bit_generator, repr(thing.state)
    if reachability.has_fields(thing) and not issubclass(kind, type):
        yield _of_fields, _attributes(thing)


def _attributes(thing: object) -> dict[str, object]:
    # A class in C may make a new object each time that one of its special members is read.
    return {k: v for k, v in reachability.fields_of(thing).items() if not k.startswith("__")}


def _of_dict(thing: dict[Any, Any], old: dict[Any, Any]) -> Iterator[Edit]:
    yield from ((type(thing).pop, thing, key, None) for key in old if key not in thing)
    for key, value in thing.items():
        if old.get(key, _MISSING) is not value:
            yield operator.setitem, thing, key, value


def _of_fields(thing: object, old: dict[str, object]) -> Iterator[Edit]:
    new = _attributes(thing)
    yield from ((object.__delattr__, thing, name) for name in old if name not in new)
    for name, value in new.items():
        if old.get(name, _MISSING) is not value:
            yield object.__setattr__, thing, name, value


def _of_sequence(thing: Any, old: list[object]) -> Iterator[Edit]:
    new = list(thing)
    if len(new) == len(old) and all(map(operator.is_, new, old)):
        return
    yield from ((operator.delitem, thing, -1) for _ in old[len(new) :])
    for position, (value, before) in enumerate(zip(new, old, strict=False)):
        if value is not before:
            yield operator.setitem, thing, position, value
    if len(new) > len(old):
        yield type(thing).extend, thing, new[len(old) :]


def _of_set(thing: set[object], old: set[object]) -> Iterator[Edit]:
    if thing != old:
        yield set.difference_update, thing, old - thing
        yield set.update, thing, thing - old


def _of_array(thing: Any, old: bytes) -> Iterator[Edit]:
    if (new := thing.tobytes()) != old:
        differs = np.frombuffer(new, np.uint8) != np.frombuffer(old, np.uint8)
        cells = np.flatnonzero(differs.reshape(thing.size, -1).any(axis=1))
        yield np.ndarray.put, thing, cells, thing.take(cells)


def _of_random(thing: random.Random, old: object) -> Iterator[Edit]:
    if thing.getstate() != old:
        yield random.Random.setstate, thing, thing.getstate()


def _of_bit_generator(thing: Any, old: str) -> Iterator[Edit]:
    if repr(thing.state) != old:
        yield setattr, thing, "state", thing.state
