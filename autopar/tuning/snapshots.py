"""Copies of a kernel's inputs, and the test of whether two runs on such copies agree."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autopar.analysis import ir
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType

_Array: TypeAlias = "np.ndarray[Any, Any]"
_PAGE, _WORD = 4096, 8
_M_PERTURB, _FILLER = -6, 0xFF  # glibc fills what it hands out with the complement, so zeros
_ROUNDINGS = 16  # that each term of a sum may be off by
_PIECE = 1 << 18  # elements that are compared at a time


class Copies:
    """Stand-ins for some arrays, with their strides, their alignment and their overlaps.

    Given `only`, it copies just what shares memory with the things at those positions.
    """

    def __init__(self, things: Sequence[Any], only: Collection[int] | None = None) -> None:
        self._originals = things  # kept alive for `restore`
        self._moves: list[tuple[int, int, int]] = []
        self._memory: list[_Array] = []
        wanted = {id(thing) for k, thing in enumerate(things) if only is None or k in only}
        copies: dict[int, _Array] = {}
        for group in _overlapping(things):
            if not wanted.isdisjoint(map(id, group)):
                copies.update(zip(map(id, group), self._copied(group), strict=True))
        self.things = [copies.get(id(thing), thing) for thing in things]
        self.restore()

    def _copied(self, group: Sequence[_Array]) -> Iterator[_Array]:
        first, end = byte_bounds(group[0])[0], max(byte_bounds(array)[1] for array in group)
        memory = np.empty(end - first + _PAGE, np.uint8)
        lead = (first - memory.ctypes.data) % _PAGE
        self._memory.append(memory)
        self._moves.append((memory.ctypes.data + lead, first, end - first))
        for array in group:
            offset = array.ctypes.data - first + lead
            copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            copy.flags.writeable = array.flags.writeable
            yield copy

    def restore(self) -> None:
        for move in self._moves:
            ctypes.memmove(*move)

    def detach(self) -> list[Any]:
        """The copies, which no longer need their originals."""
        self._originals, self._moves = (), []
        return self.things


def bytes_spanned(things: Sequence[Any]) -> int:
    groups = _overlapping(things)
    return sum(max(byte_bounds(a)[1] for a in g) - byte_bounds(g[0])[0] for g in groups)


def _overlapping(things: Sequence[Any]) -> list[list[_Array]]:
    arrays = {
        id(thing): thing
        for thing in things
        if isinstance(thing, np.ndarray) and thing.size and not thing.dtype.hasobject
    }
    groups: list[list[_Array]] = []
    reached = 0
    for array in sorted(arrays.values(), key=byte_bounds):
        first, end = byte_bounds(array)
        if first >= reached:
            groups.append([])
        groups[-1].append(array)
        reached = max(reached, end)
    return groups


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
    """All that a run that reached an outcome has computed."""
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
                for start in range(0, thing.size, _PIECE):
                    piece = np.abs(thing.flat[start : start + _PIECE])
                    mass += float(piece.sum(where=np.isfinite(piece), dtype=float))
    return mass


def agree(
    wanted: Sequence[_Array], got: Sequence[_Array], *, is_exact: bool, mass: float = 0.0
) -> bool:
    """Whether they are the same, or as close as regrouping leaves floats.

    A sum that cancels is all rounding error, which goes by the `mass` of its terms.
    """
    return len(wanted) == len(got) and all(
        (one.shape, one.dtype) == (other.shape, other.dtype)
        and _are_close(one, other, is_exact, mass)
        for one, other in zip(wanted, got, strict=True)
    )


def _are_close(wanted: _Array, got: _Array, is_exact: bool, mass: float) -> bool:
    if wanted.dtype.names:
        return all(
            _are_close(wanted[name], got[name], is_exact, mass) for name in wanted.dtype.names
        )
    if np.array_equal(wanted, got):
        return True
    if wanted.dtype.kind not in "fc":
        return False
    tolerance = 0.0 if is_exact else float(np.finfo(wanted.dtype).eps) ** 0.5
    noise = _ROUNDINGS * tolerance**2 * mass / wanted.size
    wanted, got = wanted.reshape(-1), got.reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, wanted.size, _PIECE):
            one, other = wanted[start : start + _PIECE], got[start : start + _PIECE]
            scale = np.abs(one).max(where=np.isfinite(one), initial=0)
            if not np.allclose(other, one, tolerance, tolerance * scale + noise, equal_nan=True):
                return False
    return True
