"""Result comparison: whether two runs' arrays agree, exactly or within rounding error."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from autopar.analysis import ir
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType

_Array: TypeAlias = "np.ndarray[Any, Any]"
_WORD = 8
_M_PERTURB, _FILLER = -6, 0xFF  # glibc fills what it hands out with the complement, so zeros
_ROUNDINGS = 16  # that each term of a sum may be off by
_CHUNK = 1 << 18  # elements that are compared at a time


@contextmanager
def blank_memory() -> Iterator[None]:
    """Makes the elements that `np.empty` leaves unwritten the same in every run, under glibc."""
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    set_option(_M_PERTURB, _FILLER)
    try:
        yield
    finally:
        set_option(_M_PERTURB, 0)


def values_of(program: ir.Program, result: tuple[Any, ...], written: Sequence[Any]) -> list[_Array]:
    """The outcome code, scalars and arrays of a kernel's run that reached a region exit."""
    code, words, *arrays = result
    finish = next(
        s for s in walk(program.body) if isinstance(s, ir.RegionExit) and s.outcome == code
    )
    scalars = [
        np.frombuffer(words, scalar.kind.dtype, 1, k * _WORD)
        if scalar.kind.dtype != bool
        else np.frombuffer(words, np.uint8, 1, k * _WORD) & 1
        for k, scalar in enumerate(finish.scalars)
        # The address of a container tells the host which names share it, and varies by run.
        if all(variable.kind is not ScalarType.POINTER for variable in scalar.variables)
    ]
    return [np.array(code), *scalars, *(a for a in (*arrays, *written) if a is not None)]


def mass_of(things: Sequence[Any]) -> float:
    """The sum of the magnitudes of the finite floats in some arrays."""
    mass = 0.0
    with np.errstate(all="ignore"):
        for thing in things:
            if isinstance(thing, np.ndarray) and thing.dtype.kind in "fc":
                for start in range(0, thing.size, _CHUNK):
                    piece = np.abs(thing.flat[start : start + _CHUNK])
                    mass += float(piece.sum(where=np.isfinite(piece), dtype=float))
    return mass


def agree(
    wanted: Sequence[_Array], got: Sequence[_Array], *, is_exact: bool, mass: float = 0.0
) -> bool:
    """Whether two runs' arrays are the same or, unless `is_exact`, differ only by rounding.

    A sum that cancels is all rounding error, which goes by the `mass` of its terms.
    """
    return len(wanted) == len(got) and all(
        have_one_type(one, other) and _are_close(one, other, is_exact, mass)
        for pair in zip(wanted, got, strict=True)
        for one, other, _ in paired_fields(*pair)
    )


def have_one_type(one: _Array, other: _Array) -> bool:
    return (one.dtype, one.shape) == (other.dtype, other.shape)


def paired_fields(one: _Array, other: _Array, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """The matching fields of two structured arrays, each pair with its subscripts as text.

    Plain arrays, and arrays that differ in dtype or shape, come whole.
    """
    if one.dtype.names and have_one_type(one, other):
        for name in one.dtype.names:
            yield from paired_fields(one[name], other[name], f"{path}[{name!r}]")
    else:
        yield one, other, path


def tolerance_of(dtype: np.dtype[Any]) -> float:
    """The error that reassociation may leave in floats, relative to `largest_magnitude`."""
    return math.sqrt(np.finfo(dtype).eps)


def largest_magnitude(array: _Array, least: Any = 0) -> Any:
    """The largest absolute value among the finite elements, and no less than `least`."""
    return np.abs(array).max(where=np.isfinite(array), initial=least)


def _are_close(wanted: _Array, got: _Array, is_exact: bool, mass: float) -> bool:
    if np.array_equal(wanted, got):
        return True
    if wanted.dtype.kind not in "fc":
        return False
    tolerance = 0.0 if is_exact else tolerance_of(wanted.dtype)
    noise = _ROUNDINGS * tolerance**2 * mass / wanted.size
    wanted, got = wanted.reshape(-1), got.reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, wanted.size, _CHUNK):
            one, other = wanted[start : start + _CHUNK], got[start : start + _CHUNK]
            scale = largest_magnitude(one)
            if not np.allclose(other, one, tolerance, tolerance * scale + noise, equal_nan=True):
                return False
    return True
