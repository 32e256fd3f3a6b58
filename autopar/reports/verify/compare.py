"""Structural comparison of two results: where they differ, and by how much."""

from __future__ import annotations

import math
import pickle
import random
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autopar.tuning.comparison import have_one_type, largest_magnitude, paired_fields, tolerance_of


class Difference(NamedTuple):
    """One place at which the plain and the decorated result differ."""

    place: str
    error: float  # relative to the largest magnitude there; infinite if not a matter of rounding
    detail: str
    tolerance: float = 0.0  # what reassociation may do to floats of this width


def differences(plain: Any, fast: Any, place: str) -> Iterator[Difference]:
    """Every difference between two objects, though for an array only the largest."""
    return _Comparison().differences(plain, fast, place)


class _Comparison:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], object] = {}

    def differences(self, plain: Any, fast: Any, place: str) -> Iterator[Difference]:
        if plain is fast or isinstance(plain, FunctionType | ModuleType | type):
            return
        if type(plain) is not type(fast):
            yield _unlike(place, type(plain).__name__, type(fast).__name__)
        elif isinstance(plain, np.ndarray | np.generic | float | complex):
            yield from self._in_arrays(np.asarray(plain), np.asarray(fast), place)
        elif isinstance(plain, int | str | bytes | bytearray | set | frozenset | range):
            if plain != fast:
                yield _unlike(place, f"{plain!r:.60}", f"{fast!r:.60}")
        elif (id(plain), id(fast)) not in self._seen:
            self._seen[id(plain), id(fast)] = plain, fast  # or their ids could be used again
            yield from self._in_containers(plain, fast, place)

    def _in_containers(self, plain: Any, fast: Any, place: str) -> Iterator[Difference]:
        if isinstance(plain, list | tuple | deque):
            kinds = {*map(type, plain), *map(type, fast)}
            if len(plain) != len(fast):
                yield _unlike(place, f"{len(plain):,} items", f"{len(fast):,}")
            elif len(kinds) == 1 and issubclass(kinds.pop(), float | complex | np.number):
                yield from self._in_arrays(np.array(plain), np.array(fast), place)
            else:
                for k, pair in enumerate(zip(plain, fast, strict=True)):
                    yield from self.differences(*pair, f"{place}[{k}]")
        elif isinstance(plain, dict):
            if len(plain) != len(fast):
                yield _unlike(place, f"{len(plain):,} keys", f"{len(fast):,}")
            for (key, one), (other_key, other) in zip(plain.items(), fast.items(), strict=False):
                yield from self.differences(key, other_key, f"a key of {place}")
                yield from self.differences(one, other, f"{place}[{key!r}]")
        elif hasattr(plain, "__dict__") and not _keeps_its_state_elsewhere(plain):
            for name in vars(plain).keys() | vars(fast).keys():
                yield from self.differences(
                    vars(plain).get(name), vars(fast).get(name), f"{place}.{name}"
                )
        else:
            yield from self.differences(_state(plain), _state(fast), f"the state of {place}")

    def _in_arrays(self, whole_plain: Any, whole_fast: Any, name: str) -> Iterator[Difference]:
        for plain, fast, place in paired_fields(whole_plain, whole_fast, name):
            if not have_one_type(plain, fast):
                yield _unlike(place, f"{plain.dtype}{plain.shape}", f"{fast.dtype}{fast.shape}")
            elif plain.dtype.hasobject:
                yield from self.differences(plain.tolist(), fast.tolist(), place)
            elif (unequal := (plain != fast) & ((plain == plain) | (fast == fast))).any():
                yield _in_elements(plain, fast, unequal, place)


def _in_elements(plain: Any, fast: Any, unequal: Any, place: str) -> Difference:
    errors, tolerance = np.where(unequal, math.inf, 0.0), 0.0
    if plain.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            scale = largest_magnitude(plain, np.finfo(plain.dtype).tiny)
            errors = np.fmin(errors, np.abs(plain - fast) / scale)
        tolerance = tolerance_of(plain.dtype)
    at = np.unravel_index(np.argmax(errors), plain.shape)
    cell = f"[{', '.join(map(str, at))}]" if at else ""
    return Difference(place + cell, float(errors[at]), _both(plain[at], fast[at]), tolerance)


def _keeps_its_state_elsewhere(thing: object) -> bool:
    return isinstance(thing, random.Random | BaseException) or hasattr(thing, "to_numpy")


def _state(thing: Any) -> object:
    """What pickling would keep of an object, or None where that cannot be had."""
    if hasattr(thing, "to_numpy"):
        parts = dict(thing.items()) if hasattr(thing, "columns") else thing.to_numpy()
        return parts, np.asarray(getattr(thing, "index", ()))
    try:
        reduced = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except Exception:
        return None
    return reduced if isinstance(reduced, str) else reduced[1:3]


def _unlike(place: str, plain: str, fast: str) -> Difference:
    return Difference(place, math.inf, _both(plain, fast))


def _both(plain: object, fast: object) -> str:
    return f"{plain} plain, {fast} decorated"
